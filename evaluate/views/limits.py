"""What the pages take. It is quick to import, so that a command can refuse before it works."""

from pathlib import Path

from show_attend_tell.shared.messages import SatError

DEFAULT_REPORT_IMAGES = 1000  # in a report, unless more are asked for
MOST_UPLOAD_BYTES = 50_000_000


def check_report(path: Path, max_images: int) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise SatError(f"The report is a web page: name it FILE.html, not {path}.")
    if max_images < 1:
        raise SatError(f"report_photos must be 1 or more, not {max_images}.")
