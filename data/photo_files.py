"""Fetching a record's photo, from its folder or from inside Parquet."""

import functools
import hashlib
from contextlib import suppress
from pathlib import Path

from PIL import Image

from show_attend_tell.data.formats.parquet import PhotoCursor, Table, identity
from show_attend_tell.data.photos import PhotoFile, inspect_photo, load_photo
from show_attend_tell.data.records import Record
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
        table, row, _ = record.stored
        return self._cursor.read(table, row), f"{record.image} (row {row + 1:,} of {table})"


_CURSOR = PhotoCursor()


def load_cached_photo(source: Source, entry: Entry) -> Image.Image | None:
    """The photo, from its folder or Parquet file, or None if it is gone or has changed.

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
            if (row := _rows_by_hash(identity(table)).get(entry.sha256)) is not None:
                return load_photo(_CURSOR.read(table, row))
    return None


@functools.lru_cache(maxsize=4096)
def _rows_by_hash(file: tuple[Path, int, int]) -> dict[str, int]:
    rows: dict[str, int] = {}
    with suppress(SatError):  # so that a damaged file is not read again for every photo
        for row, photo in enumerate(Table(file[0]).photos()):
            if photo is not None:
                rows.setdefault(hashlib.sha256(photo).hexdigest(), row)
    return rows
