"""Reading text files, and writing files so that a crash or a full disk cannot corrupt them."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from show_attend_tell.shared.messages import SatError

StrPath = str | os.PathLike[str]

MAX_TEXT_BYTES = 500_000_000
_RETRY_SECONDS = (0.02, 0.1, 0.3, 0.6)


class FileInUseError(SatError):
    """A file cannot be replaced. On Windows this happens while any program has it open."""


def optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def require_file(path: Path, kind: str = "file", advice: str = "") -> None:
    """Raise a SatError if there is no file at `path`. `kind` is the message's noun for the file."""
    if path.is_file():
        return
    # TOML and Python read the \f in "caches\feats.h5" as a control character.
    if any(character < " " for character in str(path)):
        raise SatError(
            f"There is no {kind} at {path.as_posix()!r}. A backslash in that path was read as an "
            "escape character. Write the path with forward slashes."
        )
    raise SatError(f"There is no {kind} at {path}. {advice}".rstrip())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block finishes without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        replace_file(temporary, path)
    except OSError as error:
        if error.filename == str(temporary):  # report the destination, not the temporary file
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`, waiting up to a second if another program has `target` open."""
    for seconds in (0, *_RETRY_SECONDS):
        time.sleep(seconds)
        with suppress(PermissionError):
            source.replace(target)
            return
    raise FileInUseError(
        f"Cannot replace {target}: it is open in another program, or is write-protected. "
        "Close it in that program, or make it writable, and run the command again."
    )


def remove_scratch(path: Path) -> None:
    """Delete the temporary files that killed processes left behind while writing `path`.

    The caller must hold the lock on `path`, so that no running process is using those files.
    """
    for temporary in path.parent.glob(".*.tmp"):
        if temporary.name.rsplit(".", 2)[0] == f".{path.name}":
            temporary.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=1) + "\n").encode())


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Lock `path` for writing, or raise a SatError if another command holds the lock.

    The lock is released automatically if the process that holds it dies.
    """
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


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, with or without a byte order mark."""
    require_file(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise SatError(
            f"{path} is over the limit of {MAX_TEXT_BYTES // 10**6} MB for a text file. "
            "Split it, or check the path."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        raise SatError(
            f"{path}, line {line}: this is not UTF-8 text. "
            'Save it as UTF-8; in Excel, as "CSV UTF-8".'
        ) from None
