"""Flags that several of the evaluation commands share, and their suggestion of what to run next."""

from pathlib import Path

import click

from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES
from show_attend_tell.shared.messages import note, shell_command
from show_attend_tell.shared.settings import SPLITS

split_option = click.option(
    "--split",
    type=click.Choice(SPLITS),
    default="val",
    show_default=True,
    help="The split whose images are scored.",
)
decoder_option = click.option(
    "--decoder",
    multiple=True,
    metavar="MODULE:CLASS",
    help="Trust this custom decoder class, so that a run that uses it may import its code.",
)
report_photos_option = click.option(
    "--report-photos",
    type=click.IntRange(min=1),
    metavar="N",
    default=DEFAULT_REPORT_IMAGES,
    show_default=True,
    help="Show at most N images in the report.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
limit_option = click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help="Score only a fixed random sample of N images, for a quick look.",
)
metric_option = click.option(
    "--metric",
    multiple=True,
    metavar="siglip|MODULE:CLASS",
    help="Add a score: siglip compares the caption with the image, and MODULE:CLASS is a custom "
    "metric. Repeat the flag to add several.",
)
score_as_option = click.option(
    "--score-as",
    type=click.Choice(["coco", "written"]),
    help="coco ignores letter case and punctuation, as published caption scores do. written counts "
    "both, for text such as formulas.  [default: coco, unless the run was trained with written]",
)
meteor_option = click.option(
    "--meteor/--no-meteor",
    default=True,
    help="Compute METEOR, which needs Java and is the slowest score.  [default: on]",
)
by_option = click.option(
    "--by",
    metavar="COLUMN",
    help="Also score groups of images, one for each value in this column of the caption file.",
)


def suggest(*command: str | Path) -> None:
    """Print the command that usually comes next."""
    note(f"Next: {shell_command(*command)}")
