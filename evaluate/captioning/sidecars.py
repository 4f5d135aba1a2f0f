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
    """The text files to write. An existing one counts under any name that `sat-extract` reads."""

    def __init__(self, images: Sequence[Path], overwrite: bool) -> None:
        self._overwrite = overwrite
        self.to_write: dict[Path, Path] = {}  # from each image to its text file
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
                note(f"Skipped: {image} would share {name} with {owner.name}. Rename one of them.")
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
        # write_bytes lengthens the name for its temporary file, which could exceed the limit.
        short = sidecar.with_name(f".caption-{os.getpid()}")
        write_bytes(short, "".join(f"{line}\n" for line in lines).encode())
        self.written.append(short.replace(sidecar))


def _sidecars_in(folder: Path) -> dict[str, str]:
    """Return the name of each image's existing text file, by the image's name."""
    names = sorted(file.name for file in folder.glob("*"))
    images = ImageIndex(name for name in names if is_image_name(name))
    texts = [name for name in names if name.lower().endswith(".txt")]
    return {image: text for text in texts for image in images.described_by(text)}
