"""`sat-compare`."""

from typing import Any

import click

from show_attend_tell.evaluate.commands.flags import (
    decoder_option,
    report_photos_option,
    split_option,
)
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.settings import Decoding


@command(
    example="sat-compare runs/soft runs/hard --format latex",
    usual="split features format report beam decoder",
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
    "--report", type=PATH, metavar="FILE.html", help="Also write a page of captions side by side."
)
@report_photos_option
@flags_of(Decoding)
@decoder_option
@device_option
def main(form: str, **flags: Any) -> None:
    """Show the settings that differ, the scores with intervals, and tests against the first run.

    Runs that differ only in their seed become one row. Without decoding flags, the decoding is
    that of the runs' newest evaluation without --sample; a run that lacks it is evaluated now.
    """
    from show_attend_tell.evaluate.compare.comparison import compare_runs
    from show_attend_tell.evaluate.compare.tables import format_comparison

    click.echo(format_comparison(compare_runs(**given(flags)), form))
