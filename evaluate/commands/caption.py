"""`sat-caption`."""

import json
from pathlib import Path
from typing import Any

import click

from show_attend_tell.evaluate.commands.flags import decoder_option, json_option
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.decoding_settings import Decoding
from show_attend_tell.shared.messages import SatError


@command(example="sat-caption photo.jpg --attention-maps maps")
@click.argument("photos", metavar="PHOTO_OR_FOLDER...", type=PATH, nargs=-1, required=True)
@click.option(
    "--run",
    type=PATH,
    multiple=True,
    help="A run folder; repeat it for an ensemble.  [default: the pretrained decoder]",
)
@click.option(
    "--attention-maps",
    type=PATH,
    metavar="DIR",
    help="Draw where it looked, as DIR/NAME.attention.png; a second NAME becomes NAME-2.",
)
@click.option("--weights", type=PATH, help="The run's encoder weights, if they are a local file.")
@json_option
@flags_of(Decoding)
@decoder_option
@device_option
def main(
    photos: tuple[Path, ...], attention_maps: Path | None, as_json: bool, **flags: Any
) -> None:
    """Caption photos, one line each."""
    from show_attend_tell.evaluate.captioner import Captioner
    from show_attend_tell.evaluate.photo_batch import caption_photos, find_photos

    paths, done = find_photos(photos), 0
    for path, caption in caption_photos(Captioner(**given(flags)), paths, attention_maps):
        line = {"image": str(path), "caption": caption.text, "score": caption.score}
        click.echo(
            json.dumps(line) if as_json else f"{click.format_filename(path)}\t{caption.text}"
        )
        done += 1
    if done < len(paths):
        raise SatError(f"{len(paths) - done:,} of {len(paths):,} photos could not be read.")
