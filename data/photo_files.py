"""Fetching a record's photo, from its folder or from inside Parquet."""

from pathlib import Path

from show_attend_tell.data.parquet import PhotoCursor
from show_attend_tell.data.photos import PhotoFile
from show_attend_tell.data.records import Record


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
