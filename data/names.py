"""Matching the names in a caption file to the photos on disk."""

import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from show_attend_tell.data.photos import is_photo_name
from show_attend_tell.data.records import split_of_folders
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


def tails(path: str) -> list[str]:
    """a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class PhotoFinder:
    """Finds the file that a written name means, in a time that does not grow with the folder.

    A name may differ from the path in letter case or Unicode form, as between systems, lack its
    suffix, or start higher or lower in the tree, if it fits one photo only.
    """

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.root, self.files = root, set(files)
        self._by_path: dict[str, list[str]] = {}
        self._by_tail: dict[str, list[str]] = {}
        for file in sorted(self.files):
            path = loose(file)
            for name in [path, posixpath.splitext(path)[0]] if is_photo_name(path) else [path]:
                self._by_path.setdefault(name, []).append(file)
                for tail in tails(name)[1:]:
                    self._by_tail.setdefault(tail, []).append(file)

    def find(self, written: str, beside: str = "", split: str | None = None) -> str:
        """The path under the root, or `written` if no file fits.

        `beside` is the folder of the file that gave the name, and `split` the photo's split.
        """
        for exact in written, posixpath.normpath(posixpath.join(beside, written)):
            if exact in self.files:
                return exact
        name, folder = loose(written).lstrip("/"), loose(self.root.name) + "/"
        paths = [name, *(t.removeprefix(folder) for t in tails(name) if t.startswith(folder))]
        matches = [file for path in paths for file in self._by_path.get(path, [])]
        matches = matches or self._by_tail.get(name, [])
        if len(matches) > 1 and split is not None:
            matches = [file for file in matches if split_of_folders(file) == split] or matches
        if len(matches) > 1:
            raise SatError(f"{written} could be {some(matches)} in {self.root}. Give its path.")
        if not matches and (written.startswith(("/", "../")) or written[1:3] == ":/"):
            raise SatError(f"{written} is not a photo in {self.root}. Give paths from that folder.")
        return matches[0] if matches else written


def loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
