"""The names of a run's files, and finding run folders on disk or on the Hugging Face hub.

`docs/reference/training.md` describes the files.
"""

import itertools
import json
from contextlib import suppress
from pathlib import Path

from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note, shell_command
from show_attend_tell.shared.store import hub

GENERAL, PRETRAINED = SHIPPED_RUNS = [
    Path(__file__).parents[1] / name for name in ("general", "pretrained")
]
DESCRIPTION, BEST, LAST = "run.json", "best.safetensors", "last.safetensors"
METRICS, CARD, TRAINED_ON = "metrics.jsonl", "README.md", "trained_on.safetensors"
# The files that are read from an exported or downloaded run, and the size limit of each in bytes.
SHARED_FILES = {
    DESCRIPTION: 20 * 10**6,
    BEST: 2000 * 10**6,
    TRAINED_ON: 500 * 10**6,
    METRICS: 20 * 10**6,
    CARD: 10**6,
}
# The settings of every stage of a multi-stage run. The file is in the last stage's folder.
STAGES = "stages.json"
# The settings of every run of a hyperparameter sweep. The file is in the runs' parent folder.
SWEEP = "plan.json"

RUNS = Path("runs")


def locate_run(name: StrPath | None) -> Path:
    """Return the folder of the named run, or of the newest run if `name` is None.

    Raise an error if the folder is not a run. The name may also be that of a shipped model. A name
    of the form `hf:OWNER/NAME` is returned unchanged.
    """
    folder = newest_run() if name is None else Path(name)
    if hub.on_hub(folder):
        return folder
    if not (holds_run(folder) or earlier_stages(folder)):
        folder = {Path(each.name): each for each in SHIPPED_RUNS}.get(folder, folder)
    if folder.is_file():
        raise SatError(f"{folder} is a file, and a run is a folder. Name it: {folder.parent}")
    if earlier_stages(folder) and not holds_run(folder):
        raise SatError(
            f"{folder} has not reached its last stage. Name {earlier_stages(folder)[-1]} instead, "
            f"or finish it with: {shell_command('sat-train', '--resume', '--out', folder)}"
        )
    if not holds_run(folder) and (inside := sorted(folder.glob(f"*/{DESCRIPTION}"))):
        raise SatError(
            f"{folder} is not a run, but a folder that holds some. Name one, such as "
            f"{inside[0].parent}, or score them all with: {shell_command('sat-compare', folder)}"
        )
    if not (folder / DESCRIPTION).is_file():
        raise SatError(
            f"{folder} is not a run: it has no {DESCRIPTION}. Check the path, or train one with "
            "sat-train."
        )
    return folder


def download_run(name: Path) -> Path:
    """Download a run from the hub, and return its folder. Offline, use the last download."""
    repository = name.as_posix().removeprefix("hf:")
    if not hub.is_repository(repository):
        raise SatError(
            "The name of a run on the Hugging Face hub is written hf:OWNER/NAME, "
            f"not {name.as_posix()}."
        )

    def download(file: str, commit: str | None) -> tuple[Path, str]:
        then = "put it in a folder with the repository's other files. Use that folder as the run"
        return hub.download(repository, file, commit, then=then, most_bytes=SHARED_FILES[file])

    description, commit = download(DESCRIPTION, None)
    download(BEST, commit)
    for file in sorted(SHARED_FILES.keys() - {DESCRIPTION, BEST}):
        with suppress(hub.NoSuchFileError):
            download(file, commit)
    return description.parent


def run_name(folder: Path) -> str:
    """Return the name that a user would type after --run for this folder."""
    if repository := hub.repository_of(folder):
        return f"hf:{repository}"
    return folder.name if folder in SHIPPED_RUNS else str(folder)


def holds_run(folder: Path) -> bool:
    return (folder / DESCRIPTION).exists()


def stage_folder(last: Path, number: int) -> Path:
    return last / f"stage-{number}"


def earlier_stages(last: Path) -> list[Path]:
    """Return the folders of the stages before a multi-stage run's last one, if they exist yet."""
    folders = (stage_folder(last, number) for number in itertools.count(1))
    return list(itertools.takewhile(holds_run, folders)) if (last / STAGES).exists() else []


def in_planned_order(folder: Path) -> list[Path]:
    """List a folder's entries: a sweep's runs in their planned order, then the rest by name."""
    planned: list[Path] = []
    # If the sweep's plan.json is missing or damaged, fall back to sorting by name.
    with suppress(OSError, ValueError, TypeError):
        planned = [folder / name for name in json.loads((folder / SWEEP).read_bytes())]
    inside = sorted(folder.iterdir())
    return [path for path in dict.fromkeys([*planned, *inside]) if path in inside]


def runs_by_age() -> list[Path]:
    """Return the run folders under runs/, the most recently trained first."""

    def trained(folder: Path) -> int:
        files = (folder / DESCRIPTION, folder / METRICS)
        return max(file.stat().st_mtime_ns for file in files if file.exists())

    return sorted((path.parent for path in RUNS.rglob(DESCRIPTION)), key=trained, reverse=True)


def newest_run() -> Path:
    folders = runs_by_age()
    if not folders:
        raise SatError(
            f"There is no run under {RUNS}/. Train one with sat-train, or give the path of a "
            "run folder that is elsewhere."
        )
    note(f"Using the newest run, {folders[0]}.")
    return folders[0]
