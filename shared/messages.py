"""Everything that the commands print: errors, notes, progress bars and results."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import PurePath
from typing import NoReturn

from tqdm import tqdm


class SatError(Exception):
    """A problem that the user can fix. The message says what happened and what to do."""


_printed_notes: ContextVar[set[str]] = ContextVar("printed_notes")


def note(text: str, every_rank: bool = False) -> None:
    """Print a message on standard error.

    Under torchrun, only the process of rank 0 prints it, unless `every_rank` is true.
    """
    printed = _printed_notes.get(set())
    if (every_rank or _is_first_rank()) and text not in printed:
        tqdm.write(text, file=sys.stderr)
    printed.add(text)


@contextmanager
def without_repeated_notes() -> Iterator[None]:
    """Return a context in which `note` prints each distinct message only once."""
    token = _printed_notes.set(set())
    try:
        yield
    finally:
        _printed_notes.reset(token)


def result(text: object) -> None:
    """Print a result on standard output. Under torchrun, only the process of rank 0 prints it."""
    if _is_first_rank():
        print(text)


def progress(label: str, total: int, unit: str) -> "tqdm[NoReturn]":
    """Return a progress bar that appears after a second, and is seldom redrawn in a log file."""
    return tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        leave=False,
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=not _is_first_rank() or bool(os.environ.get("TQDM_DISABLE")),
    )


def first_few(names: Iterable[object], most: int = 3) -> str:
    """Join the first few names for a message, and say how many more there are."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def shell_command(*arguments: object) -> str:
    """Return a command line that can be pasted into sh, cmd.exe or PowerShell.

    Pass paths as `Path` objects. They are written with forward slashes, which Windows accepts.
    """
    texts = (each.as_posix() if isinstance(each, PurePath) else str(each) for each in arguments)
    return " ".join(map(_quoted, texts))


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w./:=+-]+", text):
        return text
    if sys.platform == "win32":
        # A backtick stops PowerShell from expanding $ or ending the string at a curly quote.
        # cmd.exe keeps the backtick, so there such a rare name is not found, but nothing is run.
        return '"' + re.sub("([$`“”„])", r"`\1", text).replace('"', '""') + '"'
    return shlex.quote(text) if re.search(r'["$`!\\]', text) else f'"{text}"'


def _is_first_rank() -> bool:
    # Under torchrun only the first process prints, or every line would be repeated.
    return os.environ.get("RANK", "0") == "0"
