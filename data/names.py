"""The one index by which captions, splits, text files and predictions find an image."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.records import Record, coco_id, image_name, split_of_folders
from show_attend_tell.shared.messages import SatError, first_few, note

Way = Callable[[Record], Iterable[object]]  # of naming an image: the keys that it has that way

_COCO_NAME = re.compile(r"coco_[a-z]+\d{4}_(\d{12})")


def files_under(root: Path) -> Iterator[str]:
    """Relative paths, nearest first, through links and without the hidden files systems add."""
    folders, seen = [""] if root.is_dir() else [], set()
    for folder in folders:
        if (real := (root / folder).resolve()) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(real) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            note(f"Passed over {root / folder}: {error.strerror}.")
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            try:
                is_folder = entry.is_dir()
            except OSError as error:  # such as a link to itself
                note(f"Passed over {root / folder / entry.name}: {error.strerror}.")
                continue
            if is_folder:
                folders.append(posixpath.join(folder, entry.name))
            else:
                yield posixpath.join(folder, entry.name)


def tails(path: str) -> list[str]:
    """a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class ImageIndex:
    """Finds the images that a written name may mean, in a time that does not grow with their count.

    A name may be an id. It may differ from the path in letter case or Unicode form, as between
    systems, lack its suffix, or start higher or lower in the tree. Given a `root`, a path that
    starts higher must pass through that folder.
    """

    def __init__(self, photos: Iterable[Record], root: Path | None = None) -> None:
        self.root, self._photos = root, list(photos)
        self._tables: dict[Way, dict[object, list[Record]]] = {}

    def matches(self, written: str) -> list[Record]:
        """The images that fit by the most exact way that any does."""
        name = image_name(written)
        if exact := self._get(_id, written) or self._get(_exact, name):
            return exact
        path, number = loose(name).lstrip("/"), coco_id(name.removesuffix(".0"))
        higher = [photo for tail in self._from_the_root(path) for photo in self._get(_path, tail)]
        if number is not None and self.root is None:
            # A number that is nobody's id must not find 7.jpg, whose id is another.
            return self._get(_number, number)
        return (
            self._get(_path, path)
            or higher + self._get(_tails, path)
            or self._get(_number, _number_in_coco_name(path) if number is None else number)
            or (self.named(path) if self.root is None else self._get(_before_upload, path))
        )

    def named(self, stem: str) -> list[Record]:
        """The images of this name in any folder and format, whatever their ids."""
        return self._get(_stem, loose(stem))

    def numbered(self, number: int | None) -> list[Record]:
        return self._get(_number, number)

    def find(self, written: str, beside: str = "", split: str | None = None) -> str:
        """The path under the root, or `written` if no image fits.

        `beside` is the folder of the file that gave the name, and `split` the image's split.
        """
        for exact in written, posixpath.normpath(posixpath.join(beside, written)):
            if self._get(_exact, exact):
                return exact
        paths = sorted(photo.image for photo in self.matches(written))
        if len(paths) > 1 and split is not None:
            paths = [path for path in paths if split_of_folders(path) == split] or paths
        if len(paths) > 1:
            raise SatError(f"{written} could be {first_few(paths)} in {self.root}. Give its path.")
        if not paths and (written.startswith(("/", "../")) or written[1:3] == ":/"):
            raise SatError(
                f"{written} is not an image in {self.root}. Give paths from that folder."
            )
        return paths[0] if paths else written

    def described_by(self, text_file: str) -> list[Record]:
        """The images in its own folder that a.txt or a.jpg.txt is named for."""
        name = posixpath.splitext(text_file)[0]
        photos = self._get(_exact, name) or self._get(_path, loose(name))
        return [photo for photo in photos if photo.image.startswith(name)] or photos

    def named_by(self, text_file: str) -> list[Record]:
        """The images that a file in a folder of texts is named for, by its path in that folder."""
        return self.described_by(text_file) or self._get(_tails, loose(text_file[: -len(".txt")]))

    def mirrored_by(self, text_file: str) -> list[Record]:
        """The images whose path has one other folder, as images/x/a.jpg has for text/x/a.txt."""
        paths = _with_any_folder(loose(text_file[: -len(".txt")]))
        return [photo for path in paths for photo in self._get(_mirrors, path)]

    def _from_the_root(self, path: str) -> list[str]:
        if self.root is None:
            return tails(path)[1:]
        folder = loose(self.root.name) + "/"
        return [tail.removeprefix(folder) for tail in tails(path) if tail.startswith(folder)]

    def _get(self, way: Way, key: object) -> list[Record]:
        if way not in self._tables:  # made when first asked for, as most names are exact
            table = self._tables[way] = {}
            for photo in self._photos:
                for each in way(photo):
                    table.setdefault(each, []).append(photo)
        return [] if key is None else self._tables[way].get(key, [])


def _id(photo: Record) -> list[str | None]:
    return [photo.image_id]


def _exact(photo: Record) -> list[str]:
    return [photo.image]


def _path(photo: Record) -> list[str]:
    path = loose(photo.image)
    return [path, posixpath.splitext(path)[0]] if is_image_name(path) else [path]


def _tails(photo: Record) -> list[str]:
    return [tail for path in _path(photo) for tail in tails(path)[1:]]


def _mirrors(photo: Record) -> list[str]:
    return [key for path in _path(photo) for key in _with_any_folder(path)]


def _with_any_folder(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join([*parts[:n], "*", *parts[n + 1 :]]) for n in range(len(parts) - 1)]


def _before_upload(photo: Record) -> list[str]:
    """Label Studio keeps a.jpg as 0a1b2c3d-a.jpg."""
    return re.findall(r"(?:^|/)[0-9a-f]{8}-([^/]+)$", loose(photo.image))


def _stem(photo: Record) -> list[str]:
    return [PurePosixPath(loose(photo.image)).stem]


def _number(photo: Record) -> list[int]:
    """Its id or, where the file gives none, the number that it is named by."""
    path = loose(photo.image)
    named = (_number_in_coco_name(path), coco_id(PurePosixPath(path).stem))
    return [n for n in (photo.coco_id, coco_id(photo.image_id), *named) if n is not None][:1]


def _number_in_coco_name(path: str) -> int | None:
    return int(match[1]) if (match := _COCO_NAME.fullmatch(PurePosixPath(path).stem)) else None


def loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
