"""From `sat-extract`'s flags to the images, captions and splits that they mean."""

from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

from show_attend_tell.data.custom import read_custom
from show_attend_tell.data.formats.captions import is_parquet, is_shard
from show_attend_tell.data.names import ImageIndex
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
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Source, sample_key


def collect(
    dataset: str | None = None,
    root: Path | None = None,
    images: Path | None = None,
    captions: Path | Sequence[Path] | None = None,
    splits: Path | None = None,
    *,
    download: bool = False,
    limit: int | None = None,
    known: Sequence[Example] = (),
) -> Collection:
    """`known` are the images that the cache has."""
    if limit is not None and limit < 1:
        raise SatError(f"limit must be 1 or more, not {limit}.")
    captions = [captions] if isinstance(captions, Path) else captions or []
    if (
        images is None
        and captions
        and all(is_parquet(p.name) or is_shard(p.name) for p in captions)
    ):
        images = captions[0].parent
    if dataset is None and images and not (root or download):
        folder, records = images, read_custom(images, captions)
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
    # Only a sample needs to know the cache's images this early, before they are known by content.
    kept = _splits_by_image_name(records, known) if limit else {}
    drawn = settle_splits(records, kept)
    kind = "published" if is_published(dataset, records) else splits_kind(drawn)
    records = _sample(records, limit, kept) if limit else records
    # Images inside Parquet stay in its order, the only one in which it is quick to read.
    records.sort(key=lambda record: (record.stored or (), record.image))
    tables = sorted({record.stored.table.as_posix() for record in records if record.stored})
    source = Source(dataset or "own", folder.resolve().as_posix(), kind, limit, tables)
    return Collection(folder, records, source, drawn)


def _splits_by_image_name(records: list[Record], known: Sequence[Example]) -> dict[str, str]:
    index = ImageIndex(records)
    found = ((index.matches(example.id), example.split) for example in known)
    return {matches[0].image: split for matches, split in found if len(matches) == 1}


def _sample(records: list[Record], limit: int, known: Container[str]) -> list[Record]:
    """A fixed sample of each split, which starts with the images that are encoded already."""
    taken: Counter[str | None] = Counter()
    sample = []
    for record in sorted(
        records, key=lambda each: (each.image not in known, sample_key(each.image))
    ):
        taken[record.split] += 1
        if taken[record.split] <= limit:
            sample.append(record)
    return sample
