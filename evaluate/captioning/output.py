"""The forms in which `sat-caption` gives its captions."""

import csv
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from show_attend_tell.shared.messages import note, some
from show_attend_tell.shared.model.search.decoding import Alternative, Caption

Writer = Callable[[Path, Caption], None]

_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that starts so


def writer(form: str, *, scored: bool, overwrite: bool) -> Writer:
    """What gives out one photo's caption. `scored` adds a column of scores to plain text."""

    def text(photo: Path, caption: Caption) -> None:
        for line, score in _lines(caption):
            click.echo(f"{click.format_filename(photo)}\t{line}" + f"\t{score:.3f}" * scored)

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
