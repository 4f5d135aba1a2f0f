"""`sat-score`."""

import json
from typing import Any

import click
import cloup

from show_attend_tell.data.flags import column_options, prediction_column_option
from show_attend_tell.evaluate.commands.flags import by_option, json_option, metric_option, suggest
from show_attend_tell.shared.command import PATH, command
from show_attend_tell.shared.settings import TOKENIZERS


@command(
    example="sat-score predictions.json captions_val2014.json",
    usual="tokenizer by metric images json",
)
@click.argument("predictions", type=PATH)
@click.argument("references", type=PATH)
@click.option(
    "--tokenizer",
    type=click.Choice(TOKENIZERS),
    help="What scores count.  [default: chars for text without spaces, else words]",
)
@by_option
@metric_option
@click.option("--images", type=PATH, help="The images' folder, for a metric that looks at them.")
@json_option
@cloup.option_group("Columns", *column_options, prediction_column_option)
def main(as_json: bool, **flags: Any) -> None:
    """Score any system's captions as the COCO toolkit does.

    PREDICTIONS gives one caption for each image, by a reference's id or its image's path: a JSON
    list of {image_id, caption}, an object from id to caption, or a CSV file. REFERENCES is any
    caption file that sat-extract reads.
    """
    from show_attend_tell.evaluate.scores.predictions import score_captions
    from show_attend_tell.evaluate.scores.scoring import score_table

    scores = score_captions(**flags)
    click.echo(json.dumps(scores) if as_json else score_table(scores))
    suggest("sat-compare", "RUN", flags["predictions"])
