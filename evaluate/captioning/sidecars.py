"""Writing each caption to a text file beside its image. This imports no torch."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.names import ImageIndex
from show_attend_tell.shared.files import write_bytes
from show_attend_tell.shared.messages import first_few, note


class Sidecars:
    """Writes each image's caption to a sidecar, which is a text file beside the image.

    An image such as a.jpg already has a sidecar if a.txt or a.jpg.txt exists.
    """

    def __init__(self, images: Sequence[Path], overwrite: bool) -> None:
        self._overwrite = overwrite
        self.to_write: dict[Path, Path] = {}  # maps each image to the text file for its caption
        self.written: list[Path] = []
        owners: dict[Path, Path] = {}
        sidecars_in, existing = functools.cache(_sidecars_in), []
        for image in images:
            name = sidecars_in(image.parent).get(image.name, f"{image.stem}.txt")
            sidecar = image.parent / name
            if not overwrite and os.path.lexists(sidecar):
                existing.append(sidecar)
            elif (owner := owners.setdefault(image.parent.resolve() / name, image)) is image:
                self.to_write[image] = sidecar
            elif owner.name != image.name:
                note(
                    f"Skipped: {image} would share {name} with {owner.name} as its caption file. "
                    "Rename one of the two images."
                )
        if existing:
            note(
                f"Skipped images that already have a text file: {len(existing):,} "
                f"({first_few(existing)}). Add --overwrite to replace those files."
            )

    def write(self, image: Path, lines: Iterable[str]) -> None:
        """Write an image's text file, either completely or not at all."""
        sidecar = self.to_write[image]
        if not self._overwrite and os.path.lexists(sidecar):
            note(f"Did not replace {sidecar}, which appeared while this command was running.")
            return
        # Write under a short name and then rename. write_bytes uses a temporary file with a longer
        # name, which could exceed the file system's limit if the image's name is long.
        short = sidecar.with_name(f".caption-{os.getpid()}")
        write_bytes(short, "".join(f"{line}\n" for line in lines).encode())
        self.written.append(short.replace(sidecar))


def _sidecars_in(folder: Path) -> dict[str, str]:
    """Map each image name in the folder to the name of its caption text file, if it has one."""
    names = sorted(file.name for file in folder.glob("*"))
    images = ImageIndex(name for name in names if is_image_name(name))
    texts = [name for name in names if name.lower().endswith(".txt")]
    return {image: text for text in texts for image in images.described_by(text)}
