"""Finding the run that a command means when it names none."""

from pathlib import Path

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.run import DESCRIPTION, METRICS

RUNS = Path("runs")


def runs_by_age() -> list[Path]:
    """The run folders under runs/, the most recently trained first."""

    def trained(folder: Path) -> int:
        files = (folder / DESCRIPTION, folder / METRICS)
        return max(file.stat().st_mtime_ns for file in files if file.exists())

    return sorted((path.parent for path in RUNS.rglob(DESCRIPTION)), key=trained, reverse=True)


def newest_run() -> Path:
    folders = runs_by_age()
    if not folders:
        raise SatError(f"There is no run under {RUNS}/. Train one with sat-train, or name one.")
    note(f"Using the newest run, {folders[0]}.")
    return folders[0]
