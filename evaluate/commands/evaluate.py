"""`sat-evaluate`."""

import json
from typing import Any

import click

from show_attend_tell.evaluate.commands.flags import (
    decoder_option,
    json_option,
    report_photos_option,
    split_option,
)
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.settings import Decoding


@command(
    example="sat-evaluate --split test --beam 3 --report report.html",
    usual="split run features report json beam decoder device",
)
@split_option
@click.option(
    "--run",
    type=PATH,
    multiple=True,
    help="A run folder; repeat it for an ensemble.  [default: the newest under runs/]",
)
@click.option("--features", type=PATH, help="The cache.  [default: the run's]")
@click.option(
    "--boxes",
    type=PATH,
    help="Also score attention against boxes: Flickr30k Entities' zip or folder, or shapes.",
)
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write a page to explore.")
@report_photos_option
@json_option
@flags_of(Decoding)
@decoder_option
@device_option
def main(as_json: bool, **flags: Any) -> None:
    """Caption a split from the cache, and score it as the COCO toolkit does."""
    from show_attend_tell.evaluate.evaluation import evaluate_run
    from show_attend_tell.evaluate.summary import summary

    scores = evaluate_run(**given(flags))
    click.echo(json.dumps(scores) if as_json else summary(scores))
