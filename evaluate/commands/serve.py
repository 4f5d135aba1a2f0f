"""The `sat-serve` command."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from show_attend_tell.evaluate.commands.flags import decoder_option
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.settings import Decoding


def _parse_origins(_context: object, _flag: object, typed: tuple[str, ...]) -> list[str]:
    """Normalize --allow-origin URLs to match a browser's Origin header.

    The header is in lower case, with no default port and no trailing slash.
    """
    origins = [
        re.sub(r"^(http:.*):80$|^(https:.*):443$", r"\1\2", t.lower().rstrip("/")) for t in typed
    ]
    for origin in origins:
        if not re.fullmatch(r"\*|[a-z][a-z\d+.-]*://[^/?#*\s]+", origin):
            raise click.BadParameter(f"write {origin!r} as in http://localhost:3000, with no path.")
    return origins


@command(
    example="sat-serve --run runs/soft --run runs/hard",
    usual="run host port allow-origin decoder device",
)
@click.option(
    "--run",
    "runs",
    type=PATH,
    metavar="DIR",
    multiple=True,
    help="The model: a run folder, hf:OWNER/NAME or pretrained. Repeat it to show several side "
    "by side.  [default: general]",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. 0.0.0.0 lets other machines connect.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8000,
    show_default=True,
    help="The port to listen on. 0 takes any free port.",
)
@click.option(
    "--allow-origin",
    "origins",
    metavar="URL",
    multiple=True,
    callback=_parse_origins,
    help="Let this site's pages call the API. Repeat it for more sites, or give * for all.",
)
@click.option("--weights", type=PATH, help="Load the runs' encoder weights from this local file.")
@flags_of(Decoding)
@decoder_option
@device_option
def main(runs: tuple[Path, ...], host: str, port: int, origins: list[str], **flags: Any) -> None:
    """Serve a web page for captioning images and correcting the captions.

    Programs can POST an image to /api/caption, in the multipart field image, and get what
    sat-caption --json prints.
    """
    from show_attend_tell.evaluate.captioning.finding import check_model_files
    from show_attend_tell.evaluate.captioning.server import listen, serve

    check_model_files(runs, flags["weights"])
    loading = {name: flags.pop(name) for name in ("weights", "decoder", "device")}
    decoding = Decoding(**given(flags))
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        serve(listener, host, origins, runs, decoding, **loading)
