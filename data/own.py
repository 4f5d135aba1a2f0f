"""One's own data: caption files, given or found in the folder, joined to their photos."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import is_parquet, read_captions
from show_attend_tell.data.formats.sidecars import find_sidecars, sidecar_rows
from show_attend_tell.data.names import PhotoFinder, files_under
from show_attend_tell.data.photos import is_photo_name
from show_attend_tell.data.records import (
    SPLIT_NAMES,
    Record,
    RecordBook,
    distinct_names,
    split_of_folders,
)
from show_attend_tell.shared.messages import SatError, note, some

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's names


def read_own(root: Path, captions: Sequence[Path]) -> list[Record]:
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
    finder = PhotoFinder(root.resolve(), files)
    records = []
    for path, split in zip(paths, _splits_by_name(paths), strict=True):
        own = read_captions(path)
        for record in own:
            record.split = record.split or split
        _locate([record for record in own if record.stored is None], path, finder)
        records += own
    inside = [(record, record.stored.sha256) for record in records if record.stored]
    names = distinct_names(
        [(record.image, sha256, record.split or "") for record, sha256 in inside]
    )
    for (record, _), name in zip(inside, names, strict=True):
        record.image = name
    return _merged(records)


def _locate(records: Sequence[Record], path: Path, finder: PhotoFinder) -> None:
    home, folder = path.parent.resolve(), ""
    if home.is_relative_to(finder.root) and home != finder.root:
        folder = home.relative_to(finder.root).as_posix()
    # A folder's metadata speaks of that folder's photos, even where another has the same names.
    nearby = list(files_under(home)) if folder and path.name.lower() in _METADATA else []
    own = PhotoFinder(home, nearby) if any(map(is_photo_name, nearby)) else None
    for record in records:
        if own is None or record.image.startswith("../"):
            record.image = finder.find(record.image, folder, record.split)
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
