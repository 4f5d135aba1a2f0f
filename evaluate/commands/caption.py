"""`sat-caption`."""

import shlex
from pathlib import Path
from typing import Any

import click
import cloup

from show_attend_tell.evaluate.commands.flags import decoder_option
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.settings import Captioning


@command(
    example="sat-caption photo.jpg --attention-maps maps",
    usual="""run format json attention-maps maps beam prefix alternatives sentence given
        decoder device""",
)
@click.argument("photos", metavar="IMAGE_OR_FOLDER...", type=PATH, nargs=-1, required=True)
@cloup.option_group(
    "Output",
    cloup.option(
        "--format",
        "form",
        type=click.Choice(["text", "json", "csv", "sidecar"]),
        help="sidecar writes NAME.txt beside each image.  [default: text]",
    ),
    cloup.option("--json", "as_json", is_flag=True, help="Short for --format json."),
    cloup.option("--overwrite", is_flag=True, help="Replace the sidecars that exist."),
    cloup.option(
        "--attention-maps",
        type=PATH,
        metavar="DIR",
        help="Draw a map for each word, as DIR/NAME.attention.png, or NAME-2 if that is taken.",
    ),
    cloup.option(
        "--maps",
        type=click.Choice(["evidence", "attention"]),
        help="What speaks for the word, or the paper's alpha.  [default: evidence]",
    ),
    cloup.option(
        "--maps-format",
        type=click.Choice(["png", "pdf", "svg"]),
        help="Of those pictures.  [default: png]",
    ),
)
@flags_of(Captioning)
@click.option(
    "--given", "wording", metavar="TEXT", help="No search: score this caption, and find its maps."
)
@click.option(
    "--run",
    type=PATH,
    multiple=True,
    help="A folder, hf:OWNER/NAME or pretrained; repeat it for an ensemble.  [default: general]",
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
    maps: str | None,
    maps_format: str | None,
    wording: str | None,
    **flags: Any,
) -> None:
    """Caption images, one line each."""
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"Give --json or --format {form}, not both.")
    if overwrite and form != "sidecar":
        raise click.UsageError("--overwrite is for --format sidecar.")
    for flag, value in ("--maps", maps), ("--maps-format", maps_format):
        if value and attention_maps is None:
            raise click.UsageError(f"{flag} is for --attention-maps DIR.")
    for name in ("prefix", "alternatives", "sample"):
        if wording is not None and flags[name]:
            raise click.UsageError(f"With --given there is no search, so drop --{name}.")

    from show_attend_tell.evaluate.captioning import files
    from show_attend_tell.evaluate.captioning.captioner import Captioner

    paths, sidecars, pictures = files.find_images(photos), None, None
    if form == "sidecar":
        sidecars = files.Sidecars(paths, overwrite)
        if not (paths := list(sidecars.to_write)):
            return
    captioner = Captioner(**given(flags))
    if attention_maps is not None:
        kinds = maps_format or "png", maps or "evidence"
        pictures = files.PictureFolder(attention_maps, *kinds, captioner)
    scored = wording is not None or bool(flags["alternatives"])
    show, done = files.printer("json" if as_json else form or "text", scored), 0
    for path, caption in files.caption_images(captioner, paths, wording):
        if caption.unknown and not done:
            note(f"Read as unknown words, which the model lacks: {first_few(caption.unknown, 10)}.")
        for output in filter(None, [sidecars, pictures]):
            output.write(path, caption)
        show(path, caption)
        done += 1

    if done:
        how = "as given" if wording is not None else captioner.decoding_name
        note(f"Images captioned: {done:,} ({how}).")
    if pictures and pictures.written:
        kind = next(iter(pictures.written.values()))
        note(f"Maps of {kind} are in {first_few(pictures.written)}.")
    if sidecars and sidecars.written:
        folder = shlex.quote(str(photos[0] if photos[0].is_dir() else photos[0].parent))
        encoder = f"--encoder {captioner.encoding.encoder} --resize {captioner.encoding.resize}"
        note(f"Captions are in {first_few(sidecars.written)}.")
        note(f"Correct them, and then: sat-extract --images {folder} {encoder}")
    elif done:
        runs = "".join(f" --run {shlex.quote(run.as_posix())}" for run in flags["run"])
        note(f"To explore each word's map, and to correct captions: sat-serve{runs}")
    if done < len(paths):
        raise SatError(f"{len(paths) - done:,} of {len(paths):,} images could not be read.")
