"""Matching the names in a caption file to the photos on disk."""

import os
import posixpath
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from show_attend_tell.data.records import Record
from show_attend_tell.shared.messages import SatError, some


def files_under(root: Path) -> Iterator[str]:
    """Relative paths, nearest first, through links and without the hidden files systems add."""
    folders, seen = [""], set()
    for folder in folders:
        if (real := (root / folder).resolve()) in seen or not real.is_dir():
            continue
        seen.add(real)
        with os.scandir(real) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(".") or entry.name == "__MACOSX":
                    continue
                if entry.is_dir():
                    folders.append(posixpath.join(folder, entry.name))
                else:
                    yield posixpath.join(folder, entry.name)


def locate(records: list[Record], root: Path) -> list[Record]:
    """The records, named by their photos' paths under `root`, and merged where those are equal.

    A name may differ from the path in letter case or Unicode form, as between systems, or start
    higher or lower in the tree, if it fits one photo only. One that fits none is left as it is.
    """
    files = set(files_under(root))
    by_name: dict[str, list[str]] = {}
    for file in sorted(files):
        by_name.setdefault(posixpath.basename(_loose(file)), []).append(file)
    merged: dict[str, Record] = {}
    for record in records:
        if record.image not in files:
            record.image = _match(record.image, root, by_name)
        first = merged.setdefault(record.image, record)
        if first is not record:
            if len({first.split, record.split} - {None}) > 1:
                raise SatError(
                    f"{record.image} is in two splits, {first.split} and {record.split}."
                )
            first.captions += record.captions
            first.split = first.split or record.split
    return list(merged.values())


def _match(written: str, root: Path, by_name: dict[str, list[str]]) -> str:
    name, folder = "/" + _loose(written).lstrip("/"), "/" + _loose(root.name)
    paths = {file: "/" + _loose(file) for file in by_name.get(posixpath.basename(name), [])}
    matches = [
        file for file, path in paths.items() if name == path or name.endswith(folder + path)
    ] or [file for file, path in paths.items() if path.endswith(name)]
    if len(matches) > 1:
        raise SatError(f"{written} could be {some(matches)} in {root}. Give its sub-folder.")
    if not matches and (written.startswith(("/", "../")) or written[1:3] == ":/"):
        raise SatError(f"{written} is not a photo in {root}. Give paths from that folder.")
    return matches[0] if matches else written


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
