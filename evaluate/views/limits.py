"""What the pages take. It is quick to import, so that a command can refuse before it works."""

from pathlib import Path

from show_attend_tell.shared.messages import SatError

MOST_PHOTOS = 1000  # in a report, unless more are asked for
MOST_UPLOAD_BYTES = 50_000_000


def check_report(path: Path, most_photos: int) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise SatError(f"The report is a web page: name it FILE.html, not {path}.")
    if most_photos < 1:
        raise SatError(f"report_photos must be 1 or more, not {most_photos}.")
