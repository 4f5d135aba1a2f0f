"""Captioning photos and folders, where one unreadable photo costs the others nothing."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from show_attend_tell.data.locate import files_under
from show_attend_tell.data.photos import PHOTO_SUFFIXES, BadPhotoError, load_photo
from show_attend_tell.evaluate.captioner import Captioner
from show_attend_tell.shared.files import replacing
from show_attend_tell.shared.messages import SatError, note, some
from show_attend_tell.shared.model.search.decoding import Caption

_PICTURE = ".attention.png"


def find_photos(given: Sequence[Path]) -> list[Path]:
    """The named files, and the photos in and below the named folders."""
    if not any(path.exists() for path in given):
        raise SatError(f"There is no photo at {some(given)}.")
    photos = []
    for path in given:
        found = [path / name for name in files_under(path)]
        found = [
            p for p in found if p.suffix.lower() in PHOTO_SUFFIXES and not p.name.endswith(_PICTURE)
        ]
        if path.is_dir() and not found:
            raise SatError(f"There are no photos in {path}.")
        photos += found or [path]
    return photos


def caption_photos(
    captioner: Captioner, paths: Sequence[Path], pictures: Path | None
) -> Iterator[tuple[Path, Caption]]:
    """The readable photos' captions, in order. The others are named on standard error."""
    waiting: deque[Path] = deque()

    def readable() -> Iterator[Image.Image]:
        for path in paths:
            try:
                photo = load_photo(path)
            except BadPhotoError as error:
                note(f"Skipped: {error}")
            else:
                waiting.append(path)
                yield photo

    names: set[str] = set()
    for caption in captioner.caption_all(readable()):
        path = waiting.popleft()
        yield path, caption
        if pictures is not None:
            with replacing(pictures / (_unused(path.stem, names) + _PICTURE)) as scratch:
                captioner.draw(path, caption).save(scratch, "PNG")


def _unused(stem: str, taken: set[str]) -> str:
    """Photos in different folders may share a name."""
    name, count = stem, 1
    while name.casefold() in taken:
        count += 1
        name = f"{stem}-{count}"
    taken.add(name.casefold())
    return name
