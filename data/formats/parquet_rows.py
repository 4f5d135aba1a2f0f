"""Rows from a Parquet file, whose photos lie inside it or beside it."""

import hashlib
import posixpath
from pathlib import Path
from typing import Any

from show_attend_tell.data.formats.columns import (
    FLAGS,
    Wanted,
    column_name,
    is_column,
    names_a_file,
)
from show_attend_tell.data.formats.parquet import Table, unpack_photo
from show_attend_tell.data.records import distinct_names, photo_name
from show_attend_tell.data.rows import Row, StoredPhoto, id_text, row_of_object
from show_attend_tell.shared.messages import SatError, some


def parquet_rows(path: Path, wanted: Wanted) -> list[Row]:
    table = Table(path)
    # The others may be large, as embeddings are.
    columns = [
        name
        for name in table.columns
        if name == table.photo_column or is_column(column_name(name)) or column_name(name) in FLAGS
    ]
    if len(columns) < 2:
        raise SatError(
            f"{path} has the columns {some(table.columns, 6)}. Name them {wanted.value}."
        )
    rows = []
    for index, cells in enumerate(table.rows(columns)):
        where, stored = f"row {index + 1}", None
        if table.photo_column is not None:
            photo, name = unpack_photo(cells.pop(table.photo_column))
            if photo is not None:
                stored = StoredPhoto(path.resolve(), index, hashlib.sha256(photo).hexdigest())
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


def _name(written: str | None, stored: StoredPhoto | None, cells: dict[str, Any]) -> str | None:
    if stored is None:
        return written
    if written:  # perhaps a path on the machine that made the file
        return posixpath.basename(photo_name(str(written)))
    return id_text(cells.get("image_id")) or stored.sha256[:16]
