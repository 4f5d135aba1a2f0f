"""The pages' size limits. This module is quick to import, so a command can check them first."""

from pathlib import Path

from show_attend_tell.shared.messages import SatError

DEFAULT_REPORT_IMAGES = 1000
MAX_UPLOAD_BYTES = 50_000_000


def check_report(path: Path, max_images: int) -> None:
    """Refuse a report's file name or size before any work is done."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise SatError(f"The report is a web page: name it FILE.html, not {path}.")
    if max_images < 1:
        raise SatError(f"report_photos must be 1 or more, not {max_images}.")
