"""From `sat-extract`'s flags to the photos, captions and splits that they mean."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import is_parquet, read_captions
from show_attend_tell.data.formats.sidecars import find_sidecars, sidecar_rows
from show_attend_tell.data.names import PhotoIndex, files_under
from show_attend_tell.data.photos import is_photo_name
from show_attend_tell.data.records import (
    SPLIT_NAMES,
    Collection,
    Record,
    RecordBook,
    distinct_names,
    split_of_folders,
)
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
from show_attend_tell.shared.messages import SatError, note, some
from show_attend_tell.shared.settings import SPLITS
from show_attend_tell.shared.store.cache import Source

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's names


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
        folder, records = images, _read_own(images, captions)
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


def _read_own(root: Path, captions: Sequence[Path]) -> list[Record]:
    """The records, named by their photos' paths under `root`."""
    if not root.is_dir():
        raise SatError(f"There is no folder at {root}. Check --images.")
    files = list(files_under(root))
    if captions:
        records = _read_files(root, files, captions)
        if not any(record.split for record in records) and _lie_in_split_folders(records):
            note("The photos' folders are not taken as splits. For that, give a file for each.")
        return records

    metadata = _metadata(root, files)
    # Before Parquet, as img2dataset leaves a table of addresses beside its photos and text files.
    if not metadata and (sidecars := find_sidecars(root, files)):
        note(f"Reading captions from {some(sidecars)}.")
        records = RecordBook(root, sidecar_rows(root, sidecars)).records()
    elif found := metadata or sorted(filter(is_parquet, files)):
        note(f"Reading captions from {some(found)}.")
        records = _read_files(root, files, [root / name for name in found])
    else:
        raise SatError(
            f"{root} holds no captions: no metadata.csv or metadata.jsonl, no Parquet, and no "
            ".txt beside a photo. Name a caption file with --captions."
        )
    if not any(record.split for record in records) and _lie_in_split_folders(records):
        for record in records:
            record.split = split_of_folders(record.image)
    captioned = {record.image for record in records}
    if rest := [file for file in files if is_photo_name(file) and file not in captioned]:
        note(f"Passed over {len(rest):,} photos that have no caption: {some(rest)}.")
    return records


def _metadata(root: Path, files: Sequence[str]) -> list[str]:
    by_folder: dict[str, str] = {}
    for file in files:
        folder, name = posixpath.split(file)
        if name.lower() in _METADATA and by_folder.setdefault(folder, file) != file:
            raise SatError(
                f"{root} holds both {by_folder[folder]} and {file}. Choose one with --captions."
            )
    return list(by_folder.values())


def _read_files(root: Path, files: Sequence[str], paths: Sequence[Path]) -> list[Record]:
    paths = list({path.resolve(): path for path in paths}.values())
    index = PhotoIndex(map(Record, files), root.resolve())
    records = []
    for path, split in zip(paths, _splits_by_name(paths), strict=True):
        own = read_captions(path)
        for record in own:
            record.split = record.split or split
        _locate([record for record in own if record.stored is None], path, index, root.resolve())
        records += own
    inside = [(record, record.stored.sha256) for record in records if record.stored]
    names = distinct_names(
        [(record.image, sha256, record.split or "") for record, sha256 in inside]
    )
    for (record, _), name in zip(inside, names, strict=True):
        record.image = name
    return _merged(records)


def _locate(records: Sequence[Record], path: Path, index: PhotoIndex, root: Path) -> None:
    home, folder = path.parent.resolve(), ""
    if home.is_relative_to(root) and home != root:
        folder = home.relative_to(root).as_posix()
    # A folder's metadata speaks of that folder's photos, even where another has the same names.
    nearby = list(files_under(home)) if folder and path.name.lower() in _METADATA else []
    own = PhotoIndex(map(Record, nearby), home) if any(map(is_photo_name, nearby)) else None
    for record in records:
        if own is None or record.image.startswith("../"):
            record.image = index.find(record.image, folder, record.split)
        else:
            record.image = posixpath.join(folder, own.find(record.image))


def _splits_by_name(paths: Sequence[Path]) -> list[str | None]:
    """The split that each file is named for, as train.csv and test/metadata.csv are."""
    places = [path.parent.resolve() / path.name for path in paths]
    common = set.intersection(*(set(place.parents) for place in places))
    splits: list[str | None] = []
    for place in places:
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", place.stem).lower())
        named = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        by_folder = split_of_folders("/".join(place.parts[len(common) :]))
        splits.append(named.pop() if len(named) == 1 else by_folder)
    return splits if _tell_apart(splits) else [None] * len(paths)


def _lie_in_split_folders(records: Iterable[Record]) -> bool:
    return _tell_apart([split_of_folders(record.image) for record in records])


def _tell_apart(splits: Sequence[str | None]) -> bool:
    """Names that are all alike, or that hold nothing out, leave the splits to be drawn."""
    return len(set(splits)) > 1 and bool({"val", "test"} & set(splits))


def _merged(records: Iterable[Record]) -> list[Record]:
    merged: dict[str, Record] = {}
    for record in records:
        first = merged.setdefault(record.image, record)
        if first is record:
            continue
        if len({first.split, record.split} - {None}) > 1:
            raise SatError(f"{record.image} is in two splits, {first.split} and {record.split}.")
        # A whole list that comes again, as from the next shard of a table, counts once.
        if first.captions != record.captions or len(record.captions) == 1:
            first.captions += record.captions
        first.split = first.split or record.split
    return list(merged.values())
