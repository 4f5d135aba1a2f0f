"""Reading the examples of a user's image folder and caption files."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import is_parquet, is_shard, read_examples
from show_attend_tell.data.formats.columns import ColumnRequest
from show_attend_tell.data.formats.other_columns import describe_columns, finish_columns
from show_attend_tell.data.formats.sidecars import Sidecars, find_sidecars, sidecar_rows
from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.merging import ExampleTable, captioned, merge_rows
from show_attend_tell.data.names import ImageIndex, distinct_names, files_under
from show_attend_tell.data.split_names import apply_folder_splits, splits_from_file_names
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, first_few, note

_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's file names
# A line of a YOLO object-detection label file: a class number, then box coordinates.
_YOLO_BOXES = re.compile(r"\d+\s+[01]\.[\d\s.e+-]+")
_SHARD = re.compile(r"(.*?)(\d+)-of-(\d{1,5})(?!\d)")


def read_custom(
    root: Path, captions: Sequence[Path], request: ColumnRequest
) -> tuple[list[Example], dict[str, str]]:
    """Read a user's own data set, whose images are in the folder `root`.

    Returns the examples, with image paths relative to `root`, and a dict that maps each column that
    was dropped from the caption files to the reason.
    """
    if not root.is_dir():
        raise SatError(f"There is no folder at {root}. Check --images.")
    files = list(files_under(root))
    if captions:
        if missing := _missing_shards(captions):
            note(
                "The files given with --captions are only part of a numbered series. Continuing "
                f"without {first_few(missing)}. To use all the data, pass the missing files too."
            )
        examples = _read_files(root, files, captions, request)
    else:
        examples = _read_folder(root, files, request)
        used = {image.name for example in examples for image in example.images}
        if rest := [file for file in files if is_image_name(file) and file not in used]:
            note(f"Skipped {len(rest):,} images that have no caption: {first_few(rest)}.")
    if not any(example.split for example in examples):
        apply_folder_splits(examples)
    dropped = finish_columns(examples)
    for name, reason in dropped.items():
        note(
            f"Dropped the column {name!r}, because {reason}. The images and captions are not "
            "affected."
        )
    if columns := describe_columns(examples):
        note(f"Keeping the columns {first_few(columns, 8)} as extra information about each image.")
    return examples, dropped


def _read_folder(root: Path, files: Sequence[str], request: ColumnRequest) -> list[Example]:
    """Read the captions that are inside the image folder."""
    found = _metadata_files(root, files)
    # Prefer .txt captions to Parquet files, because the img2dataset downloader leaves a Parquet
    # table of URLs beside its images and .txt files.
    if not found and (sidecars := _find_text_files(root, files)):
        note(f"Reading captions from {first_few(sidecars)}.")
        return _read_sidecars(root, sidecars, request)
    found = found or sorted(filter(is_shard, files)) or sorted(filter(is_parquet, files))
    if not found:
        raise SatError(
            f"{root} has no captions: no metadata.csv or metadata.jsonl, no Parquet or tar "
            "file, and no .txt file beside an image. Name a caption file with --captions."
        )
    paths = [root / name for name in found]
    if missing := _missing_shards(paths):
        raise SatError(
            f"The data set in {root} is incomplete: it lacks {first_few(missing)}. Download the "
            "missing files, or pass the files that you have with --captions."
        )
    note(f"Reading captions from {first_few(found)}.")
    return _read_files(root, files, paths, request)


def _find_text_files(root: Path, files: Sequence[str]) -> Sidecars:
    """Find the .txt caption files beside the images, ignoring YOLO bounding-box label files."""
    sidecars = find_sidecars(root, files, files)
    texts = {name: read_text(root / name).strip() for name in sidecars}
    names = [name for name, text in texts.items() if not _YOLO_BOXES.fullmatch(text)]
    return {name: sidecars[name] for name in names} if any(map(texts.get, names)) else {}


def _read_sidecars(folder: Path, sidecars: Sidecars, request: ColumnRequest) -> list[Example]:
    rows = sidecar_rows(sidecars, lambda name: read_text(folder / name))
    return captioned(merge_rows(folder, rows, request))


def _missing_shards(paths: Sequence[Path]) -> list[str]:
    """Return the missing files of a numbered series such as train-00000-of-00003.parquet."""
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


def _metadata_files(root: Path, files: Sequence[str]) -> list[str]:
    by_folder: dict[str, str] = {}
    for file in files:
        folder, name = posixpath.split(file)
        if name.lower() in _METADATA and by_folder.setdefault(folder, file) != file:
            raise SatError(
                f"{root} has both {by_folder[folder]} and {file}. Choose one to read the "
                "captions from with --captions."
            )
    return list(by_folder.values())


def _read_files(
    root: Path, files: Sequence[str], paths: Sequence[Path], request: ColumnRequest
) -> list[Example]:
    index, examples = ImageIndex(files, root.resolve()), []
    paths = list({path.resolve(): path for path in paths}.values())
    for path, split in zip(paths, splits_from_file_names(paths), strict=True):
        if path.is_dir():
            sidecars = find_sidecars(path, list(files_under(path)), files, ImageIndex.named_by)
            found = _read_sidecars(path, sidecars, request)
        else:
            found = captioned(read_examples(path, request))
        for example in found:
            example.split = example.split or split
        _locate([each for each in found if not each.images[0].stored], path, index, root.resolve())
        examples += found
    inside = [(each, stored.sha256) for each in examples if (stored := each.images[0].stored)]
    names = distinct_names([(example.id, sha256, example.split) for example, sha256 in inside])
    for (example, _), name in zip(inside, names, strict=True):
        example.rename_images([name])
    table = ExampleTable()
    try:
        for example in examples:
            table.add(example)
    except ValueError as error:
        raise SatError(str(error)) from None
    return list(table.examples.values())


def _locate(examples: Sequence[Example], path: Path, index: ImageIndex, root: Path) -> None:
    """Replace the image names written in the caption file `path` with paths relative to `root`."""
    parent, folder = path.parent.resolve(), ""
    if parent.is_relative_to(root) and parent != root:
        folder = parent.relative_to(root).as_posix()
    # Look up the image names of a Hugging Face metadata file in that file's own folder, because
    # other folders may hold images with the same names.
    nearby = list(files_under(parent)) if folder and path.name.lower() in _METADATA else []
    local = ImageIndex(nearby, parent) if any(map(is_image_name, nearby)) else None

    def find(name: str, split: str) -> str:
        if local is None or name.startswith("../"):
            return index.find(name, folder, split)
        return posixpath.join(folder, local.find(name))

    for example in examples:
        example.rename_images([find(image.name, example.split) for image in example.images])
