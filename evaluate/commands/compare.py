"""`sat-compare`."""

from typing import Any

import click

from show_attend_tell.evaluate.commands.flags import (
    decoder_option,
    limit_option,
    metric_option,
    report_photos_option,
    split_option,
)
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.settings import Decoding


@command(
    example="sat-compare runs/soft runs/hard --format latex",
    usual="split features format label columns metric curves figure report beam decoder",
)
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@split_option
@click.option("--features", type=PATH, help="Evaluate all on this cache.  [default: each run's]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "csv", "latex", "json"]),
    default="markdown",
    show_default=True,
    help="How the table is written.",
)
@click.option(
    "--label", multiple=True, metavar="TEXT", help="A row's name; one for each, in order."
)
@click.option(
    "--columns",
    metavar="NAME,...",
    help="What the table shows, of bleu1 to bleu4, meteor, rouge_l, cider, parameters, flops, "
    "training_time, seeds, settings, or a setting's name.  [default: bleu4,meteor,cider]",
)
@metric_option
@limit_option
@click.option("--curves", type=PATH, metavar="FILE", help="Draw learning curves: PDF, SVG or PNG.")
@click.option("--figure", type=PATH, metavar="FILE", help="Draw captions and maps side by side.")
@click.option(
    "--report", type=PATH, metavar="FILE.html", help="Also write a page of captions side by side."
)
@report_photos_option
@flags_of(Decoding)
@decoder_option
@device_option
def main(form: str, **flags: Any) -> None:
    """Set runs side by side: scores with intervals, and tests against the first row.

    RUN is a run, a folder of runs, or a file of another system's predictions. Runs that differ only
    in their seed become one row. All are decoded as sat-evaluate would with the same flags, on the
    images that none of them was trained on.
    """
    from show_attend_tell.evaluate.compare.comparison import compare_runs
    from show_attend_tell.evaluate.compare.tables import format_comparison

    click.echo(format_comparison(compare_runs(**given(flags)), form))
    if form == "markdown":
        note("Next, for a paper: add --format latex, and a --label for each row.")
    elif not flags["report"]:
        note("Next, to read the captions side by side: add --report compare.html")
