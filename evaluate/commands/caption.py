"""`sat-caption`."""

from pathlib import Path
from typing import Any

import click
import cloup

from show_attend_tell.evaluate.commands.flags import decoder_option
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.settings import Captioning


@command(
    example="sat-caption photo.jpg --attention-maps maps",
    usual="run format json attention-maps beam prefix alternatives sentence given decoder device",
)
@click.argument("photos", metavar="PHOTO_OR_FOLDER...", type=PATH, nargs=-1, required=True)
@cloup.option_group(
    "Output",
    cloup.option(
        "--format",
        "form",
        type=click.Choice(["text", "json", "csv", "sidecar"]),
        help="sidecar writes NAME.txt beside each photo.  [default: text]",
    ),
    cloup.option("--json", "as_json", is_flag=True, help="Short for --format json."),
    cloup.option("--overwrite", is_flag=True, help="Replace the sidecars that exist."),
    cloup.option(
        "--attention-maps",
        type=PATH,
        metavar="DIR",
        help="Draw where it looked, as DIR/NAME.attention.png; a second NAME becomes NAME-2.",
    ),
    cloup.option(
        "--maps-format",
        type=click.Choice(["png", "pdf", "svg"]),
        help="Of those pictures.  [default: png]",
    ),
)
@flags_of(Captioning)
@click.option(
    "--given", "wording", metavar="TEXT", help="No search: score this caption, and attend for it."
)
@click.option(
    "--run",
    type=PATH,
    multiple=True,
    help="A run folder, or pretrained; repeat it for an ensemble.  [default: general]",
)
@click.option("--weights", type=PATH, help="The run's encoder weights, if they are a local file.")
@decoder_option
@device_option
def main(
    photos: tuple[Path, ...],
    form: str | None,
    as_json: bool,
    overwrite: bool,
    attention_maps: Path | None,
    maps_format: str | None,
    wording: str | None,
    **flags: Any,
) -> None:
    """Caption photos, one line each."""
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"Give --json or --format {form}, not both.")
    if overwrite and form != "sidecar":
        raise click.UsageError("--overwrite is for --format sidecar.")
    if maps_format and attention_maps is None:
        raise click.UsageError("--maps-format is for --attention-maps DIR.")
    for name in ("prefix", "alternatives", "sample"):
        if wording is not None and flags[name]:
            raise click.UsageError(f"With --given there is no search, so drop --{name}.")

    from show_attend_tell.evaluate.captioning.captioner import Captioner
    from show_attend_tell.evaluate.captioning.files import (
        PictureFolder,
        caption_photos,
        find_photos,
        without_sidecar,
        writer,
    )

    paths, done = find_photos(photos), 0
    if form == "sidecar" and not (paths := without_sidecar(paths, overwrite)):
        return
    scored = wording is not None or bool(flags["alternatives"])
    write = writer("json" if as_json else form or "text", scored=scored, overwrite=overwrite)
    captioner = Captioner(**given(flags))
    pictures = attention_maps and PictureFolder(attention_maps, maps_format or "png", captioner)
    for path, caption in caption_photos(captioner, paths, wording):
        write(path, caption)
        if pictures:
            pictures.save(path, caption)
        done += 1
    if done < len(paths):
        raise SatError(f"{len(paths) - done:,} of {len(paths):,} photos could not be read.")
