"""Flags that several of this folder's commands take."""

import click

from show_attend_tell.evaluate.views.limits import MOST_PHOTOS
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
    default=MOST_PHOTOS,
    show_default=True,
    help="The most photos on that page.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
