"""Helpers for the tests of reading data sets."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from show_attend_tell.data import collect as collecting


def collect(*arguments, **keywords):
    """Read a data set and draw its missing splits, as if no two images were copies."""
    found = collecting.collect(*arguments, **keywords)
    return replace(
        found, examples=collecting.assign_splits(found, found.examples, {}, lambda _: [])
    )


def lay_out(files, root=Path("set")):
    """Write each file's text under `root`, and return `root`."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode())
    return root


FORMATS = ("csv", "json", "jsonl", "parquet", "xlsx")


def save_rows(rows, suffix, stem="captions"):
    """Save a list of dictionaries in one of the `FORMATS`, and return the file's path."""
    path = Path(f"{stem}.{suffix}")
    if suffix == "json":
        path.write_text(json.dumps(rows))
    elif suffix == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif suffix == "csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    else:
        book = openpyxl.Workbook()
        for cells in [rows[0], *(row.values() for row in rows)]:
            book.active.append(list(cells))
        for cell in (cell for cells in book.active for cell in cells if cell.data_type == "f"):
            cell.data_type = "s"  # text that starts with =, not a formula
        book.save(path)
    return path
