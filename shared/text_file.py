"""The one way in which a user's text file is read."""

from pathlib import Path

from show_attend_tell.shared.messages import SatError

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
