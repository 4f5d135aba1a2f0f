"""`sat-serve`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from show_attend_tell.evaluate.commands.flags import decoder_option
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.settings import Decoding


def _as_origins(_context: object, _flag: object, typed: tuple[str, ...]) -> list[str]:
    """As a browser names them: in lower case, and without a usual port or a last slash."""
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
    help="A folder, hf:OWNER/NAME or pretrained; several stand side by side.  [default: general]",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Where to listen; 0.0.0.0 lets other machines in.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=8000,
    show_default=True,
    help="0 takes any free port.",
)
@click.option(
    "--allow-origin",
    "origins",
    metavar="URL",
    multiple=True,
    callback=_as_origins,
    help="Let this site's pages call the routes; repeat it for more, or give * for all.",
)
@click.option("--weights", type=PATH, help="The runs' encoder weights, if they are a local file.")
@flags_of(Decoding)
@decoder_option
@device_option
def main(runs: tuple[Path, ...], host: str, port: int, origins: list[str], **flags: Any) -> None:
    """Serve a page for trying images, and print its address.

    Programs can POST an image to /api/caption, in the multipart field image, and get what
    sat-caption --json prints.
    """
    from show_attend_tell.evaluate.captioning.server import listen, serve

    loading = {name: flags.pop(name) for name in ("weights", "decoder", "device")}
    decoding = Decoding(**given(flags))
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        serve(listener, host, origins, runs, decoding, **loading)
