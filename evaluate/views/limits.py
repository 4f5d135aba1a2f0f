"""Size limits for reports and uploads, in a module that is quick to import for early checks."""

from pathlib import Path

from show_attend_tell.shared.messages import SatError

DEFAULT_REPORT_IMAGES = 1000
MAX_UPLOAD_BYTES = 50_000_000


def check_report(path: Path, max_images: int) -> None:
    """Raise an error if the report's path is not an HTML file, or `max_images` is below 1."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise SatError(f"The report is a web page: name it FILE.html, not {path}.")
    if max_images < 1:
        raise SatError(f"report_photos must be 1 or more, not {max_images}.")
