"""Where an image's bytes lie: in a folder, or inside a Parquet or tar file."""

import functools
import hashlib
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from PIL import Image

from show_attend_tell.data.formats.parquet import ImageCursor, Table, identity
from show_attend_tell.data.images import MAX_IMAGE_BYTES, ImageSource, inspect_image, load_image
from show_attend_tell.data.records import Record, StoredImage, image_name
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Source


class ImageFiles:
    """Quick when it is asked in the order of a `Collection`."""

    def __init__(self, root: Path) -> None:
        self._root, self._cursor = root, ImageCursor()

    def has(self, record: Record) -> bool:
        return record.stored is not None or (self._root / record.image).is_file()

    def fetch(self, record: Record) -> tuple[ImageSource, str]:
        """The arguments of `load_image`: the file, and what an error calls it."""
        if record.stored is None:
            return self._root / record.image, str(self._root / record.image)
        table, row, _, size = record.stored
        place = f"row {row + 1:,} of {table}" if size is None else f"in {table}"
        return _read_stored(record.stored, self._cursor), f"{record.image} ({place})"


def shard_files(path: Path) -> Iterator[tuple[str, bytes, StoredImage]]:
    """The name, content and place of each file in a tar file, but for hidden ones."""
    try:
        with tarfile.open(path, "r:") as shard:
            for member in shard:
                hidden = posixpath.basename(member.name).startswith(".")
                if hidden or not member.isfile() or member.size > MAX_IMAGE_BYTES:
                    continue
                content = cast(IO[bytes], shard.extractfile(member)).read()
                digest = hashlib.sha256(content).hexdigest()
                place = StoredImage(path.resolve(), member.offset_data, digest, member.size)
                yield image_name(member.name), content, place
    except tarfile.TarError as error:
        raise SatError(
            f"{path} cannot be read as a tar file ({error}). If it is compressed, unpack it."
        ) from None


def _read_stored(stored: StoredImage, cursor: ImageCursor) -> bytes:
    if stored.size is None:
        return cursor.read(stored.table, stored.row)
    with stored.table.open("rb") as shard:
        shard.seek(stored.row)
        return shard.read(stored.size)


_CURSOR = ImageCursor()


def load_cached_image(source: Source, example: Example) -> Image.Image | None:
    """The image, from its folder or the file that holds it, or None if it is gone or has changed.

    Rows that are asked for in the cache's order cost one pass over a Parquet file.
    """
    if source.photo_root is not None:
        path = Path(source.photo_root, example.id)
        with suppress(SatError):
            if inspect_image(path).sha256 == example.images[0].sha256:
                return load_image(path)
    # A file that is named for the split most likely has it, which spares hashing the others.
    for table in sorted(map(Path, source.photo_tables), key=lambda t: example.split not in t.name):
        with suppress(SatError, OSError):
            if stored := _places_by_hash(identity(table)).get(example.images[0].sha256):
                return load_image(_read_stored(stored, _CURSOR))
    return None


@functools.lru_cache(maxsize=4096)
def _places_by_hash(file: tuple[Path, int, int]) -> dict[str, StoredImage]:
    path, places = file[0], dict[str, StoredImage]()
    with suppress(SatError):  # so that a damaged file is not read again for every image
        if path.suffix.lower() == ".tar":
            return {stored.sha256: stored for _, _, stored in shard_files(path)}
        for row, photo in enumerate(Table(path).photos()):
            if photo is not None:
                digest = hashlib.sha256(photo).hexdigest()
                places.setdefault(digest, StoredImage(path, row, digest))
    return places
