"""Flags that several of this folder's commands take, and their last line."""

import shlex
from pathlib import Path

import click

from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.settings import SPLITS

split_option = click.option(
    "--split", type=click.Choice(SPLITS), default="val", show_default=True, help="What to score."
)
decoder_option = click.option(
    "--decoder",
    multiple=True,
    metavar="MODULE:CLASS",
    help="Allow a run's own decoder to be imported.",
)
report_photos_option = click.option(
    "--report-photos",
    type=click.IntRange(min=1),
    metavar="N",
    default=DEFAULT_REPORT_IMAGES,
    show_default=True,
    help="The most images on that page.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit_option = click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help="For a quick look: a fixed sample of N images from the whole split.",
)
metric_option = click.option(
    "--metric",
    multiple=True,
    metavar="siglip|MODULE:CLASS",
    help="A further score: siglip, against the image itself, or your own. Repeat it for more.",
)
by_option = click.option(
    "--by", metavar="COLUMN", help="Also score each value of this column of the caption file."
)


def suggest(*command: str | Path) -> None:
    """Name the command that usually comes next."""
    words = [part.as_posix() if isinstance(part, Path) else part for part in command]
    note(f"Next: {shlex.join(words)}")
