"""Reading Parquet files a few rows at a time, so that their images never fill the memory."""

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

from show_attend_tell.data.formats.columns import (
    ColumnRequest,
    has_column,
    is_file_name_column,
    is_usual_column,
)
from show_attend_tell.data.formats.other_columns import Dropped
from show_attend_tell.data.formats.rows import Row, id_text, image_name
from show_attend_tell.data.names import distinct_names
from show_attend_tell.shared.examples import StoredImage
from show_attend_tell.shared.messages import SatError, first_few

_ROWS_AT_ONCE = 32
_BUFFER_BYTES = 1 << 20


class Table:
    """One Parquet file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            schema, self._metadata = file.schema_arrow, file.metadata
        # Find the columns that may hold images: raw bytes, or Hugging Face's {bytes, path}.
        self.byte_columns: list[str] = [c.name for c in schema if _holds_bytes(c.type)]
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._starts = [0, *itertools.accumulate(group.num_rows for group in groups)]
        # Columns of bytes or float lists, such as masks and embeddings, are slow to read and too
        # large to keep as an example's metadata.
        large = re.compile(r"binary|list<.*(float|double)")
        self.small_columns: list[str] = [c.name for c in schema if not large.search(str(c.type))]
        self.large_columns: list[str] = [n for n in schema.names if n not in self.small_columns]

    def group_start(self, row: int) -> int:
        """Return the first row of the Parquet row group that contains `row`.

        pyarrow can only start reading at the beginning of a row group.
        """
        return self._starts[bisect.bisect_right(self._starts, row) - 1]

    def rows(self, columns: list[str], start: int = 0) -> Iterator[dict[str, Any]]:
        """Yield the rows from `start` on. `start` must be the first row of a Parquet row group."""
        with self._opened(self._metadata) as file:
            for group in range(self._starts.index(start), self._metadata.num_row_groups):
                for batch in file.iter_batches(_ROWS_AT_ONCE, [group], columns, use_threads=False):
                    yield from batch.to_pylist()

    def images(self, column: str, start: int = 0) -> Iterator[bytes | None]:
        return (_unpack_image(row[column])[0] for row in self.rows([column], start))

    @contextmanager
    def _opened(self, metadata: Any = None) -> Iterator[Any]:
        import pyarrow as pa  # imported here to keep the start-up of --help fast
        import pyarrow.parquet as pq

        try:
            # Without a buffer, pyarrow reads a whole row group, which may be the whole file.
            options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
            with pq.ParquetFile(self.path, metadata=metadata, **options) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise SatError(
                f"{self.path} cannot be read as Parquet ({str(error).strip()}). "
                "If its download was cut short or gave only a Git LFS pointer, download it again."
            ) from None


def _unpack_image(cell: Any) -> tuple[bytes | None, str | None]:
    """Return the bytes and the file name in a cell of the image column. Either may be None."""
    return (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)


class ImageCursor:
    """Reads images from Parquet files, continuing from the last row read where possible.

    If images are requested in the order of their rows, each row is read only once.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._table: Table | None = None
        self._opened_for: object = None
        self._images: Iterator[bytes | None] = iter(())
        self._next_row: int | None = None

    def read(self, path: Path, column: str, row: int) -> bytes:
        with self._lock:
            if self._table is None or self._opened_for != (file_version(path), column):
                self._table, self._next_row = Table(path), None
                self._opened_for = file_version(path), column
            # Mark the read position as unknown until this read succeeds, so that the next call
            # starts afresh after a failure.
            position, self._next_row = self._next_row, None
            start = self._table.group_start(row)
            if position is None or not start <= position <= row:
                self._images, position = self._table.images(column, start), start
            image = next(itertools.islice(self._images, row - position, None), None)
            if image is None:
                raise SatError(f"{path} changed while it was being read. Run the command again.")
            self._next_row = row + 1
            return image


def file_version(path: Path) -> tuple[Path, int, int]:
    """Return the file's path, size and modification time, for detecting that it has changed."""
    status = path.stat()
    return path, status.st_size, status.st_mtime_ns


def _holds_bytes(kind: Any) -> bool:
    if str(kind).startswith("struct"):
        return bool(kind.get_field_index("bytes") >= 0)
    return str(kind) in ("binary", "large_binary", "binary_view")


def parquet_rows(path: Path, request: ColumnRequest) -> list[Row]:
    table = Table(path)
    found = [name for name in table.byte_columns if has_column([name], request.image or "image")]
    if len(found := found or table.byte_columns) > 1:
        raise SatError(
            f"{path}: the columns {first_few(found)} could each be the image. "
            "Choose one with --image-column."
        )
    large = (name for name in table.large_columns if name not in found)
    unread = {name: Dropped.BINARY for name in large if not is_usual_column(name)}
    if not found:
        objects = enumerate(table.rows(table.small_columns), 1)
        return [Row.from_object(f"row {number}", cells | unread) for number, cells in objects]

    # Choose the column for the image's name: an existing file-name column if there is one, or else
    # a new column that takes the place of the image bytes.
    column = found[0]
    is_named = request.image and has_column([column], request.image)
    others = [name for name in table.small_columns if name != column]
    named = [name for name in others if has_column([name], request.image or "")]
    usual = [] if is_named else list(filter(is_file_name_column, others))
    name_column = [*named, *usual, column if is_named else "image"][0]
    rows = []
    for index, cells in enumerate(table.rows([column, *others])):
        where, stored = f"row {index + 1}", None
        image, name = _unpack_image(cells.pop(column))
        if image is not None:
            sha256 = hashlib.sha256(image).hexdigest()
            stored = StoredImage(path.resolve(), index, sha256, column=column)
            # Keep only the file name, because the stored path is from the machine that made the
            # file.
            name = name and posixpath.basename(image_name(str(name)))
            name = name or id_text(cells.get("image_id")) or sha256[:16]
        cells = {name_column: name or f"{path.name} {where}", **cells, **unread}
        rows.append(Row.from_object(where, cells)._replace(stored=stored))

    # Rows with the same image name are later merged, so give different images different names.
    inside = [(row.cells, row.stored, row) for row in rows if row.stored and row.cells[0]]
    keys = [(str(cells[0]), stored.sha256, _split_cell(row)) for cells, stored, row in inside]
    for (_, _, row), name in zip(inside, distinct_names(keys), strict=True):
        row.cells[0] = name
    return rows


def _split_cell(row: Row) -> str:
    cells = zip(row.names, row.cells, strict=True)
    return next((str(cell or "") for name, cell in cells if has_column([name], "split")), "")
