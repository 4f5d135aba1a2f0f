"""The files of `sat-caption`: the photos that it finds, and the captions and pictures it writes."""

import csv
import json
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click
from PIL import Image

from show_attend_tell.data.names import files_under
from show_attend_tell.data.photos import PHOTO_SUFFIXES, BadPhotoError, load_photo
from show_attend_tell.evaluate.captioning.captioner import Captioner
from show_attend_tell.shared.files import replacing
from show_attend_tell.shared.messages import SatError, note, some
from show_attend_tell.shared.model.search.decoding import Alternative, Caption

_PICTURES = (".attention.png", ".attention.pdf", ".attention.svg")
_STEM_BYTES = 200  # of a file name's 255: the rest is for a number, the ending and a scratch name


def find_photos(given: Sequence[Path]) -> list[Path]:
    """The named files, and the photos in and below the named folders."""
    if not any(path.exists() for path in given):
        raise SatError(f"There is no photo at {some(given)}.")
    return [photo for path in given for photo in (_photos_in(path) if path.is_dir() else [path])]


def _photos_in(folder: Path) -> list[Path]:
    files = [folder / name for name in files_under(folder) if not name.endswith(_PICTURES)]
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    expected = {*photos, *(photo.with_suffix(".txt") for photo in photos)}
    if others := [file for file in files if file not in expected]:
        note(f"Files passed over, as not named like photos: {len(others):,} ({some(others)}).")
    if not photos:
        raise SatError(f"There are no photos in {folder}.")
    return photos


def caption_photos(
    captioner: Captioner, paths: Sequence[Path], given: str | None = None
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

    for caption in captioner.caption_all(readable(), given=given):
        yield waiting.popleft(), caption


class PictureFolder:
    """Where attention pictures go, each named after its photo."""

    def __init__(self, folder: Path, form: str, captioner: Captioner) -> None:
        self._folder, self._form, self._captioner = folder, form, captioner
        self._taken: dict[str, int] = {}  # each name, and the last number put after it

    def save(self, path: Path, caption: Caption) -> None:
        from show_attend_tell.evaluate.views.pictures import save_attention_picture

        photo = load_photo(path)
        name = f"{self._unused(_shortened(path.stem))}.attention.{self._form}"
        box = self._captioner.seen_box(photo)
        with replacing(self._folder / name) as scratch:
            save_attention_picture(scratch, photo, caption, box, self._form)

    def _unused(self, stem: str) -> str:
        """Photos in different folders may share a name."""
        name = stem
        while name.casefold() in self._taken:
            self._taken[stem.casefold()] += 1
            name = f"{stem}-{self._taken[stem.casefold()]}"
        self._taken[name.casefold()] = 1
        return name


def _shortened(stem: str) -> str:
    while len(os.fsencode(stem)) > _STEM_BYTES:
        stem = stem[:-1]
    return stem


Writer = Callable[[Path, Caption], None]

_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that starts so


def writer(form: str, *, scored: bool, overwrite: bool) -> Writer:
    """What gives out one photo's caption. `scored` adds a column of scores to plain text."""

    def text(photo: Path, caption: Caption) -> None:
        for line, score in _lines(caption):
            row = f"{click.format_filename(photo)}\t{line}"
            click.echo(f"{row}\t{score:.3f}" if scored else row)

    def json_line(photo: Path, caption: Caption) -> None:
        click.echo(json.dumps(caption.as_json(str(photo))))

    def sidecar(photo: Path, caption: Caption) -> None:
        with photo.with_suffix(".txt").open("w" if overwrite else "x", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line, _ in _lines(caption))
        text(photo, caption)

    if form == "csv":
        return _csv_writer()
    return {"text": text, "json": json_line, "sidecar": sidecar}[form]


def without_sidecar(photos: Sequence[Path], overwrite: bool) -> list[Path]:
    """The photos whose NAME.txt may be written. The others are counted on standard error."""
    owners: dict[Path, Path] = {}
    kept = []
    for photo in photos:
        sidecar = photo.parent.resolve() / f"{photo.stem}.txt"
        if not overwrite and os.path.lexists(sidecar):
            kept.append(photo.with_suffix(".txt"))
        elif (owner := owners.setdefault(sidecar, photo)).name != photo.name:
            note(f"Skipped: {photo} would share {sidecar.name} with {owner.name}. Rename one.")
    if kept:
        note(f"Left as they are, without --overwrite: {len(kept):,} ({some(kept)}).")
    return list(owners.values())


def _csv_writer() -> Writer:
    table, header = csv.writer(sys.stdout, lineterminator="\n"), [["image", "caption", "score"]]

    def write(photo: Path, caption: Caption) -> None:
        table.writerows(header)  # with the first caption, so that a refusal prints no table
        header.clear()
        name = click.format_filename(photo)
        name = "./" * name.startswith(_FORMULA) + name
        for line, score in _lines(caption):
            table.writerow([name, "'" * line.startswith(_FORMULA) + line, f"{score:.4f}"])
        sys.stdout.flush()

    return write


def _lines(caption: Caption) -> list[Alternative]:
    return caption.alternatives or [Alternative(caption.text, caption.score)]
