"""The `sat-score` command."""

import json
from typing import Any

import click
import cloup

from show_attend_tell.data.flags import column_options, prediction_column_option
from show_attend_tell.evaluate.commands.flags import (
    by_option,
    json_option,
    meteor_option,
    metric_option,
    score_as_option,
    suggest,
)
from show_attend_tell.shared.command import PATH, command
from show_attend_tell.shared.settings import TOKENIZERS


@command(
    example="sat-score predictions.json captions_val2014.json",
    usual="tokenizer by metric score-as meteor images partial json "
    "image-column caption-column prediction-column",
)
@click.argument("predictions", type=PATH)
@click.argument("references", type=PATH)
@click.option(
    "--tokenizer",
    type=click.Choice(TOKENIZERS),
    help="Compare words or characters.  [default: chars for text without spaces, else words]",
)
@by_option
@metric_option
@score_as_option
@meteor_option
@click.option("--images", type=PATH, help="The folder of the images, if a metric needs them.")
@click.option(
    "--partial",
    is_flag=True,
    help="Score only the images that have a prediction, even if they are not a whole split.",
)
@json_option
@cloup.option_group("Columns", *column_options, prediction_column_option)
def main(as_json: bool, **flags: Any) -> None:
    """Score any system's captions as the COCO toolkit does.

    PREDICTIONS has one caption for each image, and names the image by its path or id. It may be a
    JSON list of {image_id, caption}, a JSON object from id to caption, or a table. REFERENCES is
    any caption file that sat-extract reads. Two text files of bare captions are paired line by
    line.
    """
    from show_attend_tell.data.formats.lines import has_only_captions
    from show_attend_tell.evaluate.scores.predictions import score_captions
    from show_attend_tell.evaluate.scores.scoring import score_table

    scores = score_captions(**flags)
    click.echo(json.dumps(scores) if as_json else score_table(scores))
    # Suggest sat-compare only if the predictions file names its images, which sat-compare needs.
    if not has_only_captions(flags["predictions"]):
        column = ["--prediction-column", name] if (name := flags["prediction_column"]) else []
        suggest("sat-compare", "RUN", flags["predictions"], *column)
