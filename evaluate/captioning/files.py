"""The files of `sat-caption`: the images that it finds, and the captions and pictures it writes."""

import csv
import functools
import hashlib
import itertools
import json
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import click
from PIL import Image

from show_attend_tell.data.images import BadImageError, is_image_name, load_image
from show_attend_tell.data.names import ImageIndex, files_under
from show_attend_tell.evaluate.captioning.captioner import Captioner
from show_attend_tell.evaluate.escaping import for_spreadsheet
from show_attend_tell.shared.files import replacing, write_bytes
from show_attend_tell.shared.messages import SatError, first_few, note, progress
from show_attend_tell.shared.model.search.decoding import Alternative, Caption

Writer = Callable[[Path, Caption], None]

_PICTURES = (".attention.png", ".attention.pdf", ".attention.svg")
_STEM_BYTES = 200  # of a file name's 255: the rest is for a number, the ending and a scratch name


def find_images(given: Sequence[Path]) -> list[Path]:
    """The named files, and the images in and below the named folders."""
    if not any(path.exists() for path in given):
        raise SatError(f"There is no image at {first_few(given)}.")
    return [photo for path in given for photo in (_images_in(path) if path.is_dir() else [path])]


def _images_in(folder: Path) -> list[Path]:
    names = [
        name for name in files_under(folder) if not name.lower().endswith((*_PICTURES, ".txt"))
    ]
    if others := [folder / name for name in names if not is_image_name(name)]:
        note(f"Files passed over, as not named like images: {len(others):,} ({first_few(others)}).")
    if len(others) == len(names):
        raise SatError(f"There are no images in {folder}.")
    return [folder / name for name in names if is_image_name(name)]


def caption_images(
    captioner: Captioner, paths: Sequence[Path], given: str | None = None
) -> Iterator[tuple[Path, Caption]]:
    """The readable images' captions, in order. The others are named on standard error."""
    waiting: deque[Path] = deque()

    def readable() -> Iterator[Image.Image]:
        for path in paths:
            try:
                photo = load_image(path)
            except BadImageError as error:
                note(f"Skipped: {error}")
                bar.update()
            else:
                waiting.append(path)
                yield photo

    with progress("Captioning", len(paths), "photos") as bar:
        for caption in captioner.caption_all(readable(), given=given):
            # On a terminal, the lines that the caller prints go above the bar.
            with bar.external_write_mode() if sys.stdout.isatty() else nullcontext():
                yield waiting.popleft(), caption
            bar.update()


def printer(form: str, scored: bool) -> Writer:
    """What prints one image's caption. `scored` adds a column of scores to plain text."""
    table, header = csv.writer(sys.stdout, lineterminator="\n"), [["image", "caption", "score"]]

    def text(photo: Path, caption: Caption) -> None:
        for line, score in _lines(caption):
            row = f"{click.format_filename(photo)}\t{line}"
            click.echo(f"{row}\t{score:.3f}" if scored else row)

    def json_line(photo: Path, caption: Caption) -> None:
        click.echo(json.dumps(caption.as_json(str(photo))))

    def csv_rows(photo: Path, caption: Caption) -> None:
        table.writerows(header)  # with the first caption, so that a refusal prints no table
        header.clear()
        name = for_spreadsheet(click.format_filename(photo), "./")
        for line, score in _lines(caption):
            table.writerow([name, for_spreadsheet(line), f"{score:.4f}"])
        sys.stdout.flush()

    return {"json": json_line, "csv": csv_rows}.get(form, text)


def _lines(caption: Caption) -> list[Alternative]:
    return caption.alternatives or [Alternative(caption.text, caption.score)]


class Sidecars:
    """The text files beside images. One counts under any name that `sat-extract` would read."""

    def __init__(self, photos: Sequence[Path], overwrite: bool) -> None:
        self._overwrite, self.written = overwrite, list[Path]()
        self.to_write: dict[Path, Path] = {}  # for each image
        owners: dict[Path, Path] = {}
        existing, kept = functools.cache(_sidecars_in), []
        for photo in photos:
            name = existing(photo.parent).get(photo.name, f"{photo.stem}.txt")
            sidecar = photo.parent / name
            if not overwrite and os.path.lexists(sidecar):
                kept.append(sidecar)
            elif (owner := owners.setdefault(photo.parent.resolve() / name, photo)) is photo:
                self.to_write[photo] = sidecar
            elif owner.name != photo.name:
                note(f"Skipped: {photo} would share {name} with {owner.name}. Rename one.")
        if kept:
            note(f"Left as they are, without --overwrite: {len(kept):,} ({first_few(kept)}).")

    def write(self, photo: Path, caption: Caption) -> None:
        """Whole, or not at all."""
        sidecar = self.to_write[photo]
        if not self._overwrite and os.path.lexists(sidecar):
            note(f"Left as it is: {sidecar}, which was written in the meantime.")
            return
        # A long name leaves no room for that of a scratch file named after it.
        whole = sidecar.with_name(f".caption-{os.getpid()}")
        write_bytes(whole, "".join(f"{line}\n" for line, _ in _lines(caption)).encode())
        self.written.append(whole.replace(sidecar))


def _sidecars_in(folder: Path) -> dict[str, str]:
    """By their images' names."""
    names = sorted(file.name for file in folder.glob("*"))
    photos = ImageIndex(name for name in names if is_image_name(name))
    texts = [name for name in names if name.lower().endswith(".txt")]
    return {photo: text for text in texts for photo in photos.described_by(text)}


class PictureFolder:
    """Where pictures go, each named after its image. One replaces only its own earlier copy."""

    def __init__(self, folder: Path, form: str, maps: str, captioner: Captioner) -> None:
        self._folder, self._form, self._maps, self._captioner = folder, form, maps, captioner
        self.written: dict[Path, str] = {}  # with the kind of map that each shows

    def write(self, path: Path, caption: Caption) -> None:
        from show_attend_tell.evaluate.views.pictures import Picture

        photo = load_image(path)
        picture = Picture.of(photo, caption, self._captioner.seen_box(photo), self._maps)
        shown = [self._captioner.weights, caption.text, caption.cells, picture.lights.kind]
        stamp = hashlib.sha256(ascii(shown).encode() + path.read_bytes()).hexdigest()[:32]
        free = next(name for name in self._names(path.stem) if self._is_free(name, stamp))
        with replacing(free) as scratch:
            picture.save(scratch, self._form, stamp=stamp)
        self.written[free] = picture.lights.kind

    def _names(self, stem: str) -> Iterator[Path]:
        while len(os.fsencode(stem)) > _STEM_BYTES:
            stem = stem[:-1]
        yield self._folder / f"{stem}.attention.{self._form}"
        for number in itertools.count(2):
            yield self._folder / f"{stem}-{number}.attention.{self._form}"

    def _is_free(self, name: Path, stamp: str) -> bool:
        if name in self.written:
            return False
        return not name.exists() or stamp.encode() in name.read_bytes()
