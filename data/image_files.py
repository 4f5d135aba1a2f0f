"""Getting an image's bytes, from a folder or from inside a Parquet or tar file."""

import functools
import hashlib
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from PIL import Image

from show_attend_tell.data.formats.parquet import ImageCursor, Table, file_version
from show_attend_tell.data.formats.rows import image_name
from show_attend_tell.data.images import MAX_IMAGE_BYTES, ImageSource, inspect_image, load_image
from show_attend_tell.shared.examples import Example, ExampleImage, StoredImage
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Source


class ImageFiles:
    """Fetches images from a folder, or from inside Parquet or tar files.

    Reading from Parquet is fastest when images are fetched in the order of `Collection.examples`.
    """

    def __init__(self, root: Path) -> None:
        self._root, self._cursor = root, ImageCursor()

    def has(self, image: ExampleImage) -> bool:
        return image.stored is not None or (self._root / image.name).is_file()

    def fetch(self, image: ExampleImage) -> tuple[ImageSource, str]:
        """Return the arguments of `load_image`: the path or bytes, and a name for messages."""
        if (stored := image.stored) is None:
            return self._root / image.name, str(self._root / image.name)
        where = f"row {stored.position + 1:,} of" if stored.size is None else "in"
        return _read_stored(stored, self._cursor), f"{image.name} ({where} {stored.file})"


def shard_files(path: Path) -> Iterator[tuple[str, bytes, StoredImage]]:
    """Yield the name, content and position of each file in a tar file, except hidden files."""
    try:
        with tarfile.open(path, "r:") as shard:
            for member in shard:
                hidden = posixpath.basename(member.name).startswith(".")
                if hidden or not member.isfile() or member.size > MAX_IMAGE_BYTES:
                    continue
                content = cast(IO[bytes], shard.extractfile(member)).read()
                digest = hashlib.sha256(content).hexdigest()
                stored = StoredImage(path.resolve(), member.offset_data, digest, member.size)
                yield image_name(member.name), content, stored
    except tarfile.TarError as error:
        raise SatError(
            f"{path} cannot be read as a tar file ({error}). If it is compressed, unpack it."
        ) from None


def _read_stored(stored: StoredImage, cursor: ImageCursor) -> bytes:
    if stored.size is None:
        return cursor.read(stored.file, stored.column, stored.position)
    with stored.file.open("rb") as shard:
        shard.seek(stored.position)
        return shard.read(stored.size)


_CURSOR = ImageCursor()


def load_cached_image(source: Source, example: Example, position: int = 0) -> Image.Image | None:
    """Load the original image of an example in a feature cache.

    `position` chooses among the example's images. Returns None if the file is missing or has
    changed.
    """
    image = example.images[position]
    if source.image_root is not None:
        path = Path(source.image_root, image.name)
        with suppress(SatError):
            if inspect_image(path).sha256 == image.sha256:
                return load_image(path)
    # Search the Parquet or tar files for an image with this hash. Start with the files whose names
    # contain the example's split, so that the rest may not need to be read.
    for file in sorted(map(Path, source.image_tables), key=lambda f: example.split not in f.name):
        with suppress(SatError, OSError):
            if stored := _images_by_hash(file_version(file)).get(image.sha256):
                return load_image(_read_stored(stored, _CURSOR))
    return None


@functools.lru_cache(maxsize=4096)
def _images_by_hash(version: tuple[Path, int, int]) -> dict[str, StoredImage]:
    path, found = version[0], dict[str, StoredImage]()
    with suppress(SatError):  # cache the failure too, so that a damaged file is read only once
        if path.suffix.lower() == ".tar":
            return {stored.sha256: stored for _, _, stored in shard_files(path)}
        for column in (table := Table(path)).byte_columns:
            for row, image in enumerate(table.images(column)):
                if image is not None:
                    digest = hashlib.sha256(image).hexdigest()
                    found.setdefault(digest, StoredImage(path, row, digest, column=column))
    return found
