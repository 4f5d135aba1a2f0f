"""`sat-extract`."""

from typing import Any

import click

from show_attend_tell.data.layouts import DATASETS
from show_attend_tell.extract.choices import ENCODER_NAMES, RESIZES
from show_attend_tell.shared.command import PATH, command, device_option
from show_attend_tell.shared.messages import result
from show_attend_tell.shared.options import PRECISIONS

_COUNT: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}


def _choice(*names: str) -> dict[str, Any]:
    return {"type": click.Choice(names), "default": names[0], "show_default": True}


@command(example="sat-extract --dataset flickr8k --encoder dinov2-small")
@click.option("--dataset", type=click.Choice(DATASETS), help="A known data set.")
@click.option("--root", type=PATH, help="The data set's folder.  [default: data/DATASET]")
@click.option("--download", is_flag=True, help="Fetch what is missing of the set and its splits.")
@click.option(
    "--images", type=PATH, help="Your own photos. Alone: a folder that holds its captions too."
)
@click.option(
    "--captions",
    type=PATH,
    multiple=True,
    help="Their captions, in CSV, JSON, Parquet or tokens. Repeat it for train.csv, test.csv.",
)
@click.option("--splits", type=PATH, help="A file that gives splits, or a folder of split lists.")
@click.option(
    "--encoder", metavar="NAME", default="vgg19", show_default=True, help=f"{ENCODER_NAMES}."
)
@click.option("--weights", type=PATH, help="A local copy of its weights.")
@click.option("--resize", **_choice(*RESIZES), help="The paper's central crop, or the whole photo.")
@click.option("--grid", **_COUNT, help="Pool the grid to N×N.")
@click.option("--out", type=PATH, default="feats.h5", show_default=True, help="The cache.")
@click.option("--limit", **_COUNT, help="At most N photos of each split.")
@click.option("--skip-bad", is_flag=True, help="List unreadable photos and go on without them.")
@click.option("--overwrite", is_flag=True, help="Encode anew, whatever --out holds.")
@click.option(
    "--precision", **_choice(*PRECISIONS), help="auto: 16 bits where the device has them."
)
@device_option
def main(**flags: Any) -> None:
    """Encode photos once, into the cache that sat-train reads.

    Run again, it continues where it stopped and encodes only new and changed photos.
    """
    from show_attend_tell.extract.extraction import extract_features

    result(extract_features(**flags))
