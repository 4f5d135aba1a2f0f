"""Writing files so that a kill, a full disk or a second writer damages nothing."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from show_attend_tell.shared.messages import SatError

StrPath = str | os.PathLike[str]


def optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(path: Path) -> None:
    """Delete what killed writers of `path` left behind. Hold the lock that guards `path`."""
    for scratch in path.parent.glob(".*.tmp"):
        if scratch.name.rsplit(".", 2)[0] == f".{path.name}":
            scratch.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=1) + "\n").encode())


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Refuse a second writer of `path`. The system frees the lock when its holder dies."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise SatError(
            f"Another command is writing {path}. Wait for it, or choose another --out."
        ) from None
    with held:
        yield


MAX_TEXT_BYTES = 500_000_000


def read_text(path: Path) -> str:
    if not path.is_file():
        raise SatError(f"There is no file at {path}.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise SatError(f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        raise SatError(
            f"{path}, line {line}: this is not UTF-8 text. "
            'Save it as UTF-8; in Excel, as "CSV UTF-8".'
        ) from None
