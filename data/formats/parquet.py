"""Parquet files, read a few rows at a time, so that the images in them never fill the memory."""

import bisect
import hashlib
import itertools
import posixpath
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from show_attend_tell.data.formats.cells import row_of_object
from show_attend_tell.data.formats.columns import Wanted, column_name, is_column, names_a_file
from show_attend_tell.data.records import Row, StoredImage, distinct_names, id_text, image_name
from show_attend_tell.shared.messages import SatError, first_few

_ROWS_AT_ONCE = 32
_BUFFER_BYTES = 1 << 20


class Table:
    """One file. `image_column` names the column of bytes, or of Hugging Face's {bytes, path}."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            schema, self._metadata = file.schema_arrow, file.metadata
        self.columns: list[str] = schema.names
        photos = [column.name for column in schema if _holds_bytes(column.type)]
        photos = [name for name in photos if name.lower() == "image"] or photos
        if len(photos) > 1:
            raise SatError(f"{path}: {first_few(photos)} could each be the image. Name one image.")
        self.image_column: str | None = photos[0] if photos else None
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._starts = [0, *itertools.accumulate(group.num_rows for group in groups)]
        # Masks and embeddings are not worth reading.
        large = re.compile(r"binary|list<.*(float|double)")
        self.small_columns: list[str] = [c.name for c in schema if not large.search(str(c.type))]

    def group_start(self, row: int) -> int:
        """The nearest row at or before this one at which reading can begin."""
        return self._starts[bisect.bisect_right(self._starts, row) - 1]

    def rows(self, columns: list[str], start: int = 0) -> Iterator[dict[str, Any]]:
        """From `start`, which is a `group_start`, to the end."""
        with self._opened(self._metadata) as file:
            for group in range(self._starts.index(start), self._metadata.num_row_groups):
                for batch in file.iter_batches(_ROWS_AT_ONCE, [group], columns, use_threads=False):
                    yield from batch.to_pylist()

    def photos(self, start: int = 0) -> Iterator[bytes | None]:
        if (column := self.image_column) is not None:
            yield from (unpack_image(row[column])[0] for row in self.rows([column], start))

    @contextmanager
    def _opened(self, metadata: Any = None) -> Iterator[Any]:
        import pyarrow as pa  # here, so that --help does not wait for it
        import pyarrow.parquet as pq

        try:
            # Unbuffered, a whole group of rows is read at once, and a file may be one group.
            options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
            with pq.ParquetFile(self.path, metadata=metadata, **options) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise SatError(
                f"{self.path} cannot be read as Parquet ({str(error).strip()}). "
                "If its download was cut short or gave only a Git LFS pointer, fetch it again."
            ) from None


def unpack_image(cell: Any) -> tuple[bytes | None, str | None]:
    """The bytes and the name in a cell of the image column. Either may be absent."""
    return (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)


class ImageCursor:
    """Fetches images by file and row. Asked in the file's order, it reads each row only once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._table: Table | None = None
        self._identity: object = None
        self._photos: Iterator[bytes | None] = iter(())
        self._next: int | None = None

    def read(self, path: Path, row: int) -> bytes:
        with self._lock:
            if self._table is None or self._identity != identity(path):
                self._table, self._identity, self._next = Table(path), identity(path), None
            at, self._next = self._next, None  # unknown, should reading fail
            start = self._table.group_start(row)
            if at is None or not start <= at <= row:
                self._photos, at = self._table.photos(start), start
            photo = next(itertools.islice(self._photos, row - at, None), None)
            if photo is None:
                raise SatError(f"{path} has changed while in use. Run the command again.")
            self._next = row + 1
            return photo


def identity(path: Path) -> tuple[Path, int, int]:
    """Differs when the file does."""
    status = path.stat()
    return path, status.st_size, status.st_mtime_ns


def _holds_bytes(kind: Any) -> bool:
    if str(kind).startswith("struct"):
        return bool(kind.get_field_index("bytes") >= 0)
    return str(kind) in ("binary", "large_binary", "binary_view")


def parquet_rows(path: Path, wanted: Wanted) -> list[Row]:
    table = Table(path)
    columns = [n for n in table.columns if n == table.image_column or is_column(column_name(n))]
    if len(columns) < 2:
        raise SatError(
            f"{path} has the columns {first_few(table.columns, 6)}. Name them {wanted.value}."
        )
    columns += [name for name in table.small_columns if name not in columns]
    rows = []
    for index, cells in enumerate(table.rows(columns)):
        where, stored = f"row {index + 1}", None
        if table.image_column is not None:
            photo, name = unpack_image(cells.pop(table.image_column))
            if photo is not None:
                stored = StoredImage(path.resolve(), index, hashlib.sha256(photo).hexdigest())
            if not any(names_a_file(column_name(column)) for column in cells):
                cells["image"] = _name(name, stored, cells) or f"{path.name} {where}"
        rows.append(row_of_object(path, where, cells, wanted)._replace(stored=stored))

    inside = {n: (r.image, r.stored, r.split) for n, r in enumerate(rows) if r.stored and r.image}
    photos = [
        (str(name), stored.sha256, str(split or "")) for name, stored, split in inside.values()
    ]
    for index, name in zip(inside, distinct_names(photos), strict=True):
        rows[index] = rows[index]._replace(image=name)
    return rows


def _name(written: str | None, stored: StoredImage | None, cells: dict[str, Any]) -> str | None:
    if stored is None:
        return written
    if written:  # perhaps a path on the machine that made the file
        return posixpath.basename(image_name(str(written)))
    return id_text(cells.get("image_id")) or stored.sha256[:16]
