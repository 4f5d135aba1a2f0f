"""From `sat-extract`'s flags to the photos, captions and splits that they mean."""

from collections import Counter
from pathlib import Path

from show_attend_tell.data.captions import read_captions
from show_attend_tell.data.download import download_missing
from show_attend_tell.data.layouts import DATASETS, PUBLISHED_SIZES, Layout
from show_attend_tell.data.locate import locate
from show_attend_tell.data.records import Collection, Record
from show_attend_tell.data.shapes import make_shapes
from show_attend_tell.data.splits import apply_splits, draw_splits, read_splits, require_every_split
from show_attend_tell.shared.cache import Source
from show_attend_tell.shared.messages import SatError, note, some
from show_attend_tell.shared.settings import SPLITS


def collect(
    dataset: str | None = None,
    root: Path | None = None,
    images: Path | None = None,
    captions: Path | None = None,
    splits: Path | None = None,
    *,
    download: bool = False,
    limit: int | None = None,
) -> Collection:
    if limit is not None and limit < 1:
        raise SatError(f"limit must be 1 or more, not {limit}.")
    if dataset is None and images and captions and not (root or download):
        if not images.is_dir():
            raise SatError(f"There is no folder at {images}. Check --images.")
        folder, records = images, locate(read_captions(captions), images.resolve())
    elif dataset not in DATASETS or images or captions:
        raise SatError(
            f"Give either --dataset ({', '.join(DATASETS)}), perhaps with --root and --download, "
            "or --images DIR and --captions FILE."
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
    kind = settle_splits(records)
    records.sort(key=lambda record: record.image)
    if kind == "given" and _sizes(records) == PUBLISHED_SIZES.get(dataset or ""):
        kind = "published"
    records = _limited(records, limit)
    counts = Counter(record.split for record in records)
    note(", ".join(f"{counts[s]:,} {s}" for s in (*SPLITS, "restval") if counts[s]) + " photos.")
    source = Source(dataset or "own", folder.resolve().as_posix(), kind, limit)
    return Collection(folder, records, source)


def settle_splits(records: list[Record]) -> str:
    """Check the splits that the records have, or draw some. Returns "given" or "seeded"."""
    without = [record.image for record in records if record.split is None]
    if len(without) == len(records):
        draw_splits(records)
        note(
            "No splits were given, so they are seeded. Scores will not compare with published ones."
        )
        return "seeded"
    if without:
        raise SatError(f"Some photos have a split, but not {some(without)}. Give all one, or none.")
    require_every_split(record.split for record in records)
    return "given"


def _sizes(records: list[Record]) -> tuple[int, ...]:
    counts = Counter(record.split for record in records)
    return tuple(counts[split] for split in SPLITS)


def _limited(records: list[Record], limit: int | None) -> list[Record]:
    taken: Counter[str | None] = Counter()
    kept = []
    for record in records:
        taken[record.split] += 1
        if limit is None or taken[record.split] <= limit:
            kept.append(record)
    return kept
