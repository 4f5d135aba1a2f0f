"""The `sat-evaluate` command."""

import json
from typing import Any

import click

from show_attend_tell.evaluate.commands.flags import (
    by_option,
    decoder_option,
    json_option,
    limit_option,
    meteor_option,
    metric_option,
    report_photos_option,
    score_as_option,
    split_option,
    suggest,
)
from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.settings import Decoding

_SHARES = {
    "copied": "equal a caption that the model was trained on",
    "repeating": "repeat themselves",
    "dangling": "end mid-phrase",
}
_BOX_SCORES = (
    "on {phrases:,} phrases: correctness {correctness:.2f} (uniform {uniform:.2f}), pointing "
    "{pointing:.2f} (centre {centre:.2f}), fall {fall:.2f} (random {random_fall:.2f})"
)


@command(
    example="sat-evaluate --split test --beam 3 --report report.html",
    usual="split run features by metric score-as meteor limit report json beam decoder device",
)
@split_option
@click.option(
    "--run",
    type=PATH,
    multiple=True,
    help="A run folder. Repeat the flag for an ensemble.  [default: the newest under runs/]",
)
@click.option("--features", type=PATH, help="The feature cache.  [default: the run's]")
@by_option
@metric_option
@score_as_option
@meteor_option
@limit_option
@click.option(
    "--boxes",
    type=PATH,
    help="Also score the attention maps against bounding boxes. Give the zip file or folder of "
    "Flickr30k Entities, or 'shapes' for the synthetic shapes data set.",
)
@click.option(
    "--report", type=PATH, metavar="FILE.html", help="Also write a web page of the results."
)
@report_photos_option
@json_option
@flags_of(Decoding)
@decoder_option
@device_option
def main(as_json: bool, **flags: Any) -> None:
    """Caption the images of a split, and score the captions as the COCO toolkit does."""
    from show_attend_tell.evaluate.evaluate_run import evaluate_run
    from show_attend_tell.shared.store.run_files import locate_run

    runs = flags.pop("run") or [locate_run(None)]
    scores = evaluate_run(runs, **given(flags))
    click.echo(json.dumps(scores) if as_json else _summary(scores))
    trusted = [part for name in flags["decoder"] for part in ("--decoder", name)]
    if "|encoder:arrays:" in scores["signature"]:  # a run on imported arrays cannot read images
        suggest("sat-compare", runs[0], "OTHER_RUN", *trusted)
    else:
        members = [part for run in runs for part in ("--run", run)]
        suggest("sat-caption", "IMAGE", *members, *trusted)


def _summary(scores: dict[str, Any]) -> str:
    from show_attend_tell.evaluate.scores.scoring import score_table

    *table, signature = score_table(scores).splitlines()
    wording = scores["wording"]
    shares = [f"{wording[k]:.1%} {label}" for k, label in _SHARES.items() if wording[k] is not None]
    table += [
        f"Captions: mean length {wording['mean_length']:.1f}, "
        f"{wording['distinct_words']:,} distinct words, "
        f"{wording['distinct_captions']:.1%} distinct captions",
        f"  {', '.join(shares)}",
    ]
    for kind in ("attention", "evidence"):
        if found := scores.get(kind):
            table.append(f"{kind.title()} {_BOX_SCORES.format(**found)}")
    return "\n".join([*table, signature])
