"""Finding the images and the models that a command's arguments name. This imports no torch."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import click

from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.names import files_under
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.store.run_files import locate_run

_OUTPUT_SUFFIXES = (".attention.png", ".attention.pdf", ".attention.svg", ".txt")


class ExampleFiles(NamedTuple):
    """The image file, or several image files, that one caption will describe."""

    paths: Sequence[Path]
    stem: str  # the base name of the file in which the example's attention maps are saved

    @property
    def name(self) -> str:
        """The example's image paths, joined with " + " for printing."""
        return " + ".join(map(click.format_filename, self.paths))


def check_model_files(runs: Sequence[Path], weights: Path | None) -> None:
    """Raise an error if a run folder or the encoder's weights file does not exist."""
    for run in runs:
        locate_run(run)
    if weights is not None and not weights.exists():
        raise SatError(f"There are no weights at {weights}. Check --weights.")


def find_examples(arguments: Sequence[Path], together: bool) -> list[ExampleFiles]:
    """Return an example for each named image, and for each image in or below a named folder.

    With `together`, the named images form one example, or each named folder forms one.
    """
    if not any(path.exists() for path in arguments):
        raise SatError(f"There is no image at {first_few(arguments)}. Check the path.")
    if not together:
        paths = [each for path in arguments for each in (_images_in(path) or [path])]
        return [ExampleFiles([path], path.stem) for path in paths]
    if not any(path.is_dir() for path in arguments):
        return [ExampleFiles(arguments, arguments[0].stem)]
    if files := [path for path in arguments if not path.is_dir()]:
        raise SatError(
            f"--together was given both folders and files ({first_few(files)}). Name either the "
            "images of one example, or one folder for each example."
        )
    return [ExampleFiles(_one_example_in(folder), folder.resolve().name) for folder in arguments]


def _images_in(folder: Path) -> list[Path]:
    """Return the images in and below a folder, or an empty list if it is not a folder."""
    if not folder.is_dir():
        return []
    names = [name for name in files_under(folder) if not name.lower().endswith(_OUTPUT_SUFFIXES)]
    if others := [folder / name for name in names if not is_image_name(name)]:
        note(f"Skipped files without an image's extension: {len(others):,} ({first_few(others)}).")
    if len(others) == len(names):
        raise SatError(f"There are no images in {folder}. Check the path.")
    return [folder / name for name in names if is_image_name(name)]


def _one_example_in(folder: Path) -> list[Path]:
    """Return a folder's images in natural order of their names, so frame2 precedes frame10."""
    paths = _images_in(folder)
    if any(path.parent != folder for path in paths):
        raise SatError(
            f"{folder} has images in subfolders. With --together, each named folder is one "
            f"example, so name the subfolders instead: {folder.as_posix()}/*"
        )
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))
