"""Finding the image that a name in a caption file, split list or predictions file refers to."""

import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from show_attend_tell.data.formats.rows import id_number, id_text, image_name
from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.split_names import split_from_folders
from show_attend_tell.shared.examples import ID_SEPARATOR, Example
from show_attend_tell.shared.messages import SatError, first_few, note

KeyFunction = Callable[[str], Iterable[object]]  # returns the lookup keys of an image's path

_COCO_NAME = re.compile(r"coco_[a-z]+(?:-[a-z]+)?\d{4}_(\d{12})")


def files_under(root: Path) -> Iterator[str]:
    """Yield relative file paths, breadth first. Follow links, and skip hidden files."""
    folders, seen = [""] if root.is_dir() else [], set()
    for folder in folders:
        if (real := (root / folder).resolve()) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(real) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            note(f"Skipped {root / folder}: {error.strerror}.")
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            try:
                is_folder = entry.is_dir()
            except OSError as error:  # for example, a link that points to itself
                note(f"Skipped {root / folder / entry.name}: {error.strerror}.")
                continue
            if is_folder:
                folders.append(posixpath.join(folder, entry.name))
            else:
                yield posixpath.join(folder, entry.name)


class ImageIndex:
    """Looks up, in constant time, the image paths that a name in a caption file may refer to.

    The name may differ from the path in letter case or Unicode form, lack the file extension, or
    have more or fewer leading folders. If `root` is given, a name with extra leading folders
    matches only if one of them has the name of `root`.
    """

    def __init__(self, paths: Iterable[str], root: Path | None = None) -> None:
        self.root, self._paths = root, list(paths)
        self._tables: dict[KeyFunction, dict[object, list[str]]] = {}

    def matches(self, written: str) -> list[str]:
        """Return the image paths that match a name, trying an exact match before looser ones."""
        name = image_name(written)
        if exact := self._get(_exact, name):
            return exact
        path, number = _fold(name).lstrip("/"), id_number(name)
        shortened = [found for tail in self._below_root(path) for found in self._get(_path, tail)]
        return (
            self._get(_path, path)
            or shortened + self._get(_tails, path)
            or self._get(_number, _number_in_coco_name(path) if number is None else number)
            or self._get(_stem if self.root is None else _before_upload, path)
        )

    def find(self, written: str, folder: str = "", split: str = "") -> str:
        """Resolve a caption file's image name to an image path, or leave it as is if none matches.

        `folder` is the folder of the caption file. `split` is the image's split, which is used to
        choose between images of the same name in folders such as train/ and test/.
        """
        for exact in written, posixpath.normpath(posixpath.join(folder, written)):
            if self._get(_exact, exact):
                return exact
        paths = sorted(self.matches(written))
        if len(paths) > 1 and split:
            paths = [path for path in paths if split_from_folders(path) == split] or paths
        if len(paths) > 1:
            raise SatError(
                f"The image name {written} could be {first_few(paths)} in {self.root}. Give its "
                "path in the caption file, including the folder."
            )
        if not paths and (written.startswith(("/", "../")) or written[1:3] == ":/"):
            raise SatError(
                f"{written} is not an image in {self.root}. Give paths relative to that folder."
            )
        return paths[0] if paths else written

    def described_by(self, text_file: str) -> list[str]:
        """Return the images that a text file is named after, in its folder: a.jpg for a.txt."""
        name = posixpath.splitext(text_file)[0]
        paths = self._get(_exact, name) or self._get(_path, _fold(name))
        return [path for path in paths if path.startswith(name)] or paths

    def named_by(self, text_file: str) -> list[str]:
        """Return the images that match the name of a text file in a separate captions folder."""
        return self.described_by(text_file) or self._get(_tails, _fold(text_file[: -len(".txt")]))

    def _below_root(self, path: str) -> list[str]:
        if self.root is None:
            return _path_endings(path)[1:]
        folder = _fold(self.root.name) + "/"
        return [end.removeprefix(folder) for end in _path_endings(path) if end.startswith(folder)]

    def _get(self, keys_of: KeyFunction, key: object) -> list[str]:
        # Build each lookup table on first use, because most names match exactly and need only one.
        if keys_of not in self._tables:
            table = self._tables[keys_of] = {}
            for path in self._paths:
                for each in keys_of(path):
                    table.setdefault(each, []).append(path)
        return [] if key is None else self._tables[keys_of].get(key, [])


class ExampleIndex:
    """Looks up the examples that an id or image name in a splits or predictions file refers to."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._by_id: dict[object, list[Example]] = {}
        self._by_image: dict[str, list[Example]] = {}
        self._exact: dict[str, Example] = {}
        for example in examples:
            self._exact[example.id] = example
            # An example with several images, such as an X-ray study, often has an `id` column.
            # Predictions may refer to the example by that id.
            study = id_text(example.columns.get("id")) if len(example.images) > 1 else ""
            for key in {example.source_id, study, _id_number(example)} - {"", None}:
                self._by_id.setdefault(key, []).append(example)
            for name in {image.name for image in example.images}:
                self._by_image.setdefault(name, []).append(example)
        self.images = ImageIndex(self._by_image)
        self._names_have_separator = any(ID_SEPARATOR in name for name in self._by_image)

    def matches(self, written: str) -> list[Example]:
        """Return the examples with the given id or, if there are none, with that image name."""
        if found := self.with_id(written):
            return found
        if example := self._exact.get(written):
            return [example]
        if ID_SEPARATOR in written and not self._names_have_separator:
            return self._with_image_list(written.split(ID_SEPARATOR))
        found = self.with_images(self.images.matches(written))
        if (number := id_number(written)) is not None:
            # Match the number 7 to 7.jpg only if the caption file gave that image no other id.
            return self.with_id(number) + [each for each in found if _id_number(each) is None]
        return found or self.with_id(_number_in_coco_name(_fold(written)))

    def with_id(self, key: str | int | None) -> list[Example]:
        return self._by_id.get(key, [])

    def with_images(self, paths: Iterable[str]) -> list[Example]:
        return list({each.id: each for path in paths for each in self._by_image[path]}.values())

    def _with_image_list(self, names: Sequence[str]) -> list[Example]:
        """Return the examples that have exactly these images, in this order."""
        choices = [self.images.matches(name) for name in names]
        return [
            example
            for example in self.with_images(choices[0])
            if len(example.images) == len(names)
            and all(each.name in paths for each, paths in zip(example.images, choices, strict=True))
        ]


def _id_number(example: Example) -> int | None:
    return id_number(example.source_id) if example.coco_id is None else example.coco_id


def coco_image_id(file_name: str) -> int | None:
    """Return the id in a COCO file name, or None if the name has no id.

    For example, COCO_test2014_000000000042.jpg and 000000000042.jpg both give 42.
    """
    path = _fold(image_name(file_name))
    number = _number_in_coco_name(path)
    return id_number(PurePosixPath(path).stem) if number is None else number


def distinct_names(images: Sequence[tuple[str, str, str]]) -> list[str]:
    """Given (name, hash, split) for each image, return names that tell different images apart.

    A name that several images share is prefixed with the split, as in train/a.jpg. If that is not
    enough, the start of the image's hash is added as a second folder.
    """
    by_name = Counter(name for name, _, _ in set(images))
    by_split = Counter((name, split) for name, _, split in set(images))

    def distinct(name: str, sha256: str, split: str) -> str:
        if by_name[name] == 1:
            return name
        return posixpath.join(split, sha256[:12] if by_split[name, split] > 1 else "", name)

    return [distinct(*image) for image in images]


def _path_endings(path: str) -> list[str]:
    """Return a/b/c, b/c and c for the path a/b/c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _exact(path: str) -> list[str]:
    return [path]


def _path(path: str) -> list[str]:
    path = _fold(path)
    return [path, posixpath.splitext(path)[0]] if is_image_name(path) else [path]


def _tails(path: str) -> list[str]:
    return [ending for form in _path(path) for ending in _path_endings(form)[1:]]


def _before_upload(path: str) -> list[str]:
    """Strip the prefix that Label Studio adds to uploaded files: 0a1b2c3d-a.jpg gives a.jpg."""
    return re.findall(r"(?:^|/)[0-9a-f]{8}-([^/]+)$", _fold(path))


def _stem(path: str) -> list[str]:
    return [PurePosixPath(_fold(path)).stem]


def _number(path: str) -> list[int | None]:
    return [coco_image_id(path)]


def _number_in_coco_name(path: str) -> int | None:
    return int(match[1]) if (match := _COCO_NAME.fullmatch(PurePosixPath(path).stem)) else None


def _fold(name: str) -> str:
    """Normalize letter case and Unicode form, which differ between operating systems."""
    return unicodedata.normalize("NFC", name).casefold()
