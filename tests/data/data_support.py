"""Helpers for the tests of reading data sets."""

from dataclasses import replace
from pathlib import Path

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
