"""What the product says: errors, notes, progress and results."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from tqdm import tqdm


class SatError(Exception):
    """A problem that the user can mend. The message names the cause and the remedy."""


_said: ContextVar[set[str]] = ContextVar("said")


def note(text: str) -> None:
    """Tell the user something that is not a result."""
    said = _said.get(set())
    if _speaks() and text not in said:
        tqdm.write(text, file=sys.stderr)
    said.add(text)


@contextmanager
def without_repeated_notes() -> Iterator[None]:
    token = _said.set(set())
    try:
        yield
    finally:
        _said.reset(token)


def result(text: object) -> None:
    """Print a result on standard output, once for all ranks."""
    if _speaks():
        print(text)


def progress(label: str, total: int, unit: str) -> "tqdm[NoReturn]":
    """A progress bar, which stays hidden for quick work and is rarely redrawn in a log file."""
    return tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        leave=False,
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=not _speaks() or bool(os.environ.get("TQDM_DISABLE")),
    )


def first_few(names: Iterable[object], most: int = 3) -> str:
    """The first few names, and how many are left out."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def _speaks() -> bool:
    # Under torchrun every rank would say the same.
    return os.environ.get("RANK", "0") == "0"
