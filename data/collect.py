"""From `sat-extract`'s flags to the photos, captions and splits that they mean."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import is_parquet
from show_attend_tell.data.own import read_own
from show_attend_tell.data.records import Collection, Record
from show_attend_tell.data.sets.download import download_missing
from show_attend_tell.data.sets.layouts import DATASETS, Layout
from show_attend_tell.data.sets.shapes import make_shapes
from show_attend_tell.data.splits import (
    apply_splits,
    is_published,
    read_splits,
    settle_splits,
    splits_kind,
)
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import SPLITS
from show_attend_tell.shared.store.cache import Source


def collect(
    dataset: str | None = None,
    root: Path | None = None,
    images: Path | None = None,
    captions: Path | Sequence[Path] | None = None,
    splits: Path | None = None,
    *,
    download: bool = False,
    limit: int | None = None,
) -> Collection:
    if limit is not None and limit < 1:
        raise SatError(f"limit must be 1 or more, not {limit}.")
    captions = [captions] if isinstance(captions, Path) else captions or []
    if images is None and captions and all(is_parquet(path.name) for path in captions):
        images = captions[0].parent
    if dataset is None and images and not (root or download):
        folder, records = images, read_own(images, captions)
    elif dataset not in DATASETS or images or captions:
        raise SatError(
            f"Give either --dataset ({', '.join(DATASETS)}), perhaps with --root and --download, "
            "or --images DIR, with --captions FILE unless the folder holds its own."
        )
    elif dataset == "shapes":
        folder = root or Path("data", dataset)
        records = make_shapes(folder, limit)
    else:
        root = root or Path("data", dataset)
        if download:
            download_missing(dataset, root, need_splits=splits is None)
        layout = Layout.find(dataset, root)
        folder, records = layout.read()
        splits = splits or layout.splits

    if splits is not None:
        records = apply_splits(records, read_splits(splits), splits)
    drawn = settle_splits(records)
    kind = "published" if is_published(dataset, records) else splits_kind(drawn)
    # Photos inside Parquet stay in its order, the only one in which it is quick to read.
    records.sort(key=lambda record: (record.stored or (), record.image))
    records = _limited(records, limit)
    counts = Counter(record.split for record in records)
    note(", ".join(f"{counts[s]:,} {s}" for s in (*SPLITS, "restval") if counts[s]) + " photos.")
    tables = sorted({record.stored.table.as_posix() for record in records if record.stored})
    source = Source(dataset or "own", folder.resolve().as_posix(), kind, limit, tables)
    return Collection(folder, records, source, drawn)


def _limited(records: list[Record], limit: int | None) -> list[Record]:
    taken: Counter[str | None] = Counter()
    kept = []
    for record in records:
        taken[record.split] += 1
        if limit is None or taken[record.split] <= limit:
            kept.append(record)
    return kept
