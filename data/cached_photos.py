"""Finding again the photo that a row of a cache was made from."""

import functools
import hashlib
from contextlib import suppress
from pathlib import Path

from PIL import Image

from show_attend_tell.data.parquet import PhotoCursor, Table, identity
from show_attend_tell.data.photos import inspect_photo, load_photo
from show_attend_tell.shared.cache import Entry, Source
from show_attend_tell.shared.messages import SatError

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
