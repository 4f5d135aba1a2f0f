"""A user's own folder and caption files, into records."""

import filecmp
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import is_archive, is_parquet, is_shard, read_rows
from show_attend_tell.data.formats.columns import Wanted
from show_attend_tell.data.formats.other_columns import add_columns, settle_columns, type_columns
from show_attend_tell.data.formats.sidecars import Sidecars, find_sidecars, sidecar_rows
from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.names import ImageIndex, files_under
from show_attend_tell.data.records import (
    SPLIT_NAMES,
    VAGUE_SPLITS,
    Record,
    RecordBook,
    distinct_names,
    split_of_folders,
)
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, first_few, note

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's names
_BOXES = re.compile(r"\d+\s+[01]\.[\d\s.e+-]+")  # a class, and then fractions of the image
_SHARD = re.compile(r"(.*?)(\d+)-of-(\d{1,5})(?!\d)")


def read_custom(root: Path, captions: Sequence[Path]) -> list[Record]:
    """The records, named by their images' paths under `root`."""
    if not root.is_dir():
        raise SatError(f"There is no folder at {root}. Check --images.")
    files = list(files_under(root))
    if captions:
        if missing := _missing_shards(captions):
            note(f"Going on without {first_few(missing)}.")
        records = _read_files(root, files, captions)
    else:
        records = _read_folder(root, files)
        captioned = {record.image for record in records}
        if rest := [file for file in files if is_image_name(file) and file not in captioned]:
            note(f"Passed over {len(rest):,} images that have no caption: {first_few(rest)}.")
    if not any(record.split for record in records) and _lie_in_split_folders(records):
        for record in records:
            record.split = split_of_folders(record.image)
    if columns := records[0].columns:
        note(f"Keeping the columns {first_few(columns, 8)}.")
    return records


def _read_folder(root: Path, files: Sequence[str]) -> list[Record]:
    """The captions that the folder holds itself."""
    found = _metadata(root, files)
    # Before Parquet, as img2dataset leaves a table of addresses beside its images or shards.
    if not found and (sidecars := _text_files(root, files)):
        note(f"Reading captions from {first_few(sidecars)}.")
        return _read_sidecars(root, sidecars).records()
    found = found or sorted(filter(is_shard, files)) or sorted(filter(is_parquet, files))
    if not found:
        archives = list(filter(is_archive, files))
        raise SatError(
            f"{root} holds no captions: no metadata.csv or metadata.jsonl, no Parquet or tar "
            "file, and no .txt for an image. "
            + (
                f"Unpack {first_few(archives)}."
                if archives
                else "Name a caption file with --captions."
            )
        )
    paths = [root / name for name in found]
    if missing := _missing_shards(paths):
        raise SatError(
            f"{root} lacks {first_few(missing)}. Fetch it, or name the rest with --captions."
        )
    note(f"Reading captions from {first_few(found)}.")
    return _read_files(root, files, paths)


def _text_files(root: Path, files: Sequence[str]) -> Sidecars:
    """Those beside the images, or else in a tree like theirs. YOLO's boxes are no captions."""
    for way in ImageIndex.described_by, ImageIndex.mirrored_by:
        sidecars = find_sidecars(root, files, files, way)
        texts = {name: read_text(root / name).strip() for name in sidecars}
        kept = {name: sidecars[name] for name, text in texts.items() if not _BOXES.fullmatch(text)}
        if any(texts[name] for name in kept):
            return kept
    return {}


def _read_sidecars(folder: Path, sidecars: Sidecars) -> RecordBook:
    return RecordBook(folder, sidecar_rows(sidecars, lambda name: read_text(folder / name)))


def _missing_shards(paths: Sequence[Path]) -> list[str]:
    """What train-00000-of-00003.parquet and its like say is missing."""
    present: dict[tuple[Path, str, str], set[int]] = {}
    for path in paths:
        if shard := _SHARD.match(path.name):
            present.setdefault((path.parent, shard[1], shard[3]), set()).add(int(shard[2]))
    missing = []
    for (_, start, count), numbers in present.items():
        first = 1 if int(count) in numbers else 0
        absent = (n for n in range(first, first + int(count)) if n not in numbers)
        missing += [f"the shard {start}{n:0{len(count)}}-of-{count}" for n in absent]
    return missing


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
    index, records, unfit = ImageIndex(map(Record, files), root.resolve()), [], []
    paths = list({path.resolve(): path for path in paths}.values())
    for path, split in _each_once(dict(zip(paths, _splits_by_name(paths), strict=True))):
        if path.is_dir():
            texts = list(files_under(path))
            book = _read_sidecars(path, find_sidecars(path, texts, files, ImageIndex.named_by))
        else:
            book = RecordBook(path, read_rows(path, Wanted.CAPTIONS))
        own = book.records()
        for record in own:
            record.split = record.split or split
        _locate([record for record in own if record.stored is None], path, index, root.resolve())
        records += own
        unfit += book.unfit_columns
    inside = [(record, record.stored.sha256) for record in records if record.stored]
    names = distinct_names(
        [(record.image, sha256, record.split or "") for record, sha256 in inside]
    )
    for (record, _), name in zip(inside, names, strict=True):
        record.image = name
    records = _merged(records)
    for record, name in itertools.product(records, unfit):
        record.columns.pop(name, None)
    if unfit := sorted({*unfit, *settle_columns([record.columns for record in records])}):
        note(
            f"Not keeping {first_few(unfit, 8)}: these columns are huge, or differ within an image."
        )
    type_columns([record.columns for record in records])
    return records


def _each_once(splits: dict[Path, str | None]) -> Iterator[tuple[Path, str | None]]:
    """The files with their splits, but for a second download such as "train (1).csv"."""
    alike: dict[object, list[Path]] = {}
    for path, split in splits.items():
        size = path.stat().st_size if path.is_file() else path
        earlier = alike.setdefault((path.parent.resolve(), split, size), [])
        if twin := next((each for each in earlier if filecmp.cmp(each, path, shallow=False)), None):
            note(f"{twin} and {path} are the same, so they count once.")
        else:
            earlier.append(path)
            yield path, split


def _locate(records: Sequence[Record], path: Path, index: ImageIndex, root: Path) -> None:
    home, folder = path.parent.resolve(), ""
    if home.is_relative_to(root) and home != root:
        folder = home.relative_to(root).as_posix()
    # A folder's metadata speaks of that folder's images, even where another has the same names.
    nearby = list(files_under(home)) if folder and path.name.lower() in _METADATA else []
    own = ImageIndex(map(Record, nearby), home) if any(map(is_image_name, nearby)) else None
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
        named = named - {*VAGUE_SPLITS} or named
        by_folder = split_of_folders("/".join(place.parts[len(common) :]))
        splits.append(named.pop() if len(named) == 1 else by_folder)
    # What lies beside train.csv may be held out, so it is never silently drawn from.
    return splits if len(set(splits)) > 1 else [None] * len(paths)


def _lie_in_split_folders(records: Sequence[Record]) -> bool:
    """Folders that are all alike leave the splits to be drawn, as do bus/, car/ and train/."""
    splits = {split_of_folders(record.image) for record in records}
    if splits != {"train", None}:
        return len(splits) > 1
    beside_train = next(r.image for r in records if split_of_folders(r.image)).split("/")
    depth = next(n for n, name in enumerate(beside_train, 1) if split_of_folders(name + "/"))
    return len({tuple(record.image.split("/")[:-1][:depth]) for record in records}) == 2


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
        first.studies += record.studies
        add_columns(first.columns, record.columns)
    return list(merged.values())
