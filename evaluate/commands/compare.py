"""The `sat-compare` command."""

from typing import Any

import click

from show_attend_tell.data.flags import prediction_column_option
from show_attend_tell.evaluate.commands.flags import (
    decoder_option,
    limit_option,
    meteor_option,
    metric_option,
    report_photos_option,
    score_as_option,
    split_option,
)
from show_attend_tell.shared.command import (
    PATH,
    command,
    device_option,
    expand_wildcards,
    flags_of,
    given,
)
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.settings import Decoding


@command(
    example="sat-compare runs/soft runs/hard --format latex",
    usual="split features baselines format label columns metric score-as meteor "
    "curves figure report beam decoder",
)
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, callback=expand_wildcards)
@split_option
@click.option(
    "--features", type=PATH, help="Score all runs on this feature cache.  [default: each run's]"
)
@click.option(
    "--baselines",
    is_flag=True,
    help="Add two rows that need no training: one constant caption for all images, and a caption "
    "from the most similar training images.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "csv", "latex", "json"]),
    default="markdown",
    show_default=True,
    help="The format of the table.",
)
@click.option(
    "--label",
    multiple=True,
    metavar="TEXT",
    help="A name for a row. Give one for each row, in order.",
)
@click.option(
    "--columns",
    metavar="NAME,...",
    help="The table's columns. Choose from bleu1 to bleu4, meteor, rouge_l, cider, exact, edit, "
    "parameters, flops, training_time, seeds, settings, or any setting's name.  "
    "[default: bleu4,meteor,cider,exact,edit, and settings that differ]",
)
@metric_option
@score_as_option
@meteor_option
@prediction_column_option
@limit_option
@click.option("--curves", type=PATH, metavar="FILE", help="Draw learning curves: PDF, SVG or PNG.")
@click.option("--figure", type=PATH, metavar="FILE", help="Draw captions and maps side by side.")
@click.option(
    "--report", type=PATH, metavar="FILE.html", help="Also write a web page of the captions."
)
@report_photos_option
@flags_of(Decoding)
@decoder_option
@device_option
def main(form: str, **flags: Any) -> None:
    """Compare runs in a table of scores, with confidence intervals and p values.

    RUN is a run, a folder of runs, or a file of another system's predictions. Runs that differ only
    in their seed become one row. All are scored on the images that none of them was trained on, and
    each row is tested against the first.
    """
    from show_attend_tell.evaluate.compare.comparison import compare_runs
    from show_attend_tell.evaluate.compare.tables import format_comparison

    click.echo(format_comparison(compare_runs(**given(flags)), form))
    if form == "markdown":
        note("Next, to get a table for a paper: add --format latex, and a --label for each row.")
    elif not flags["report"]:
        note("Next, to read the captions side by side: add --report compare.html")
