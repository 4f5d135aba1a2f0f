"""Where a photo's bytes lie: in a folder, or inside a Parquet or tar file."""

import functools
import hashlib
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from PIL import Image

from show_attend_tell.data.formats.parquet import PhotoCursor, Table, identity
from show_attend_tell.data.photos import MAX_PHOTO_BYTES, PhotoFile, inspect_photo, load_photo
from show_attend_tell.data.records import Record, StoredPhoto, photo_name
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Entry, Source


class PhotoFiles:
    """Quick when it is asked in the order of a `Collection`."""

    def __init__(self, root: Path) -> None:
        self._root, self._cursor = root, PhotoCursor()

    def has(self, record: Record) -> bool:
        return record.stored is not None or (self._root / record.image).is_file()

    def fetch(self, record: Record) -> tuple[PhotoFile, str]:
        """The arguments of `load_photo`: the file, and what an error calls it."""
        if record.stored is None:
            return self._root / record.image, str(self._root / record.image)
        table, row, _, size = record.stored
        place = f"row {row + 1:,} of {table}" if size is None else f"in {table}"
        return _read_stored(record.stored, self._cursor), f"{record.image} ({place})"


def shard_files(path: Path) -> Iterator[tuple[str, bytes, StoredPhoto]]:
    """The name, content and place of each file in a tar file, but for hidden ones."""
    try:
        with tarfile.open(path, "r:") as shard:
            for member in shard:
                hidden = posixpath.basename(member.name).startswith(".")
                if hidden or not member.isfile() or member.size > MAX_PHOTO_BYTES:
                    continue
                content = cast(IO[bytes], shard.extractfile(member)).read()
                digest = hashlib.sha256(content).hexdigest()
                place = StoredPhoto(path.resolve(), member.offset_data, digest, member.size)
                yield photo_name(member.name), content, place
    except tarfile.TarError as error:
        raise SatError(
            f"{path} cannot be read as a tar file ({error}). If it is compressed, unpack it."
        ) from None


def _read_stored(stored: StoredPhoto, cursor: PhotoCursor) -> bytes:
    if stored.size is None:
        return cursor.read(stored.table, stored.row)
    with stored.table.open("rb") as shard:
        shard.seek(stored.row)
        return shard.read(stored.size)


_CURSOR = PhotoCursor()


def load_cached_photo(source: Source, entry: Entry) -> Image.Image | None:
    """The photo, from its folder or the file that holds it, or None if it is gone or has changed.

    Rows that are asked for in the cache's order cost one pass over a Parquet file.
    """
    if source.photo_root is not None:
        path = Path(source.photo_root, entry.image_id)
        with suppress(SatError):
            if inspect_photo(path).sha256 == entry.sha256:
                return load_photo(path)
    # A file that is named for the split most likely has it, which spares hashing the others.
    for table in sorted(map(Path, source.photo_tables), key=lambda t: entry.split not in t.name):
        with suppress(SatError, OSError):
            if stored := _places_by_hash(identity(table)).get(entry.sha256):
                return load_photo(_read_stored(stored, _CURSOR))
    return None


@functools.lru_cache(maxsize=4096)
def _places_by_hash(file: tuple[Path, int, int]) -> dict[str, StoredPhoto]:
    path, places = file[0], dict[str, StoredPhoto]()
    with suppress(SatError):  # so that a damaged file is not read again for every photo
        if path.suffix.lower() == ".tar":
            return {stored.sha256: stored for _, _, stored in shard_files(path)}
        for row, photo in enumerate(Table(path).photos()):
            if photo is not None:
                digest = hashlib.sha256(photo).hexdigest()
                places.setdefault(digest, StoredPhoto(path, row, digest))
    return places
