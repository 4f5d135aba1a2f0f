"""`sat-extract`."""

import shlex
from pathlib import Path
from typing import Any

import click
import cloup

from show_attend_tell.data.flags import column_options
from show_attend_tell.data.sets.layouts import DATASETS
from show_attend_tell.extract.catalog import ENCODER_NAMES, RESIZES
from show_attend_tell.extract.views import AUGMENTATIONS
from show_attend_tell.shared.command import PATH, command, device_option
from show_attend_tell.shared.messages import note, result
from show_attend_tell.shared.options import PRECISIONS

_COUNT: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}


@command(
    example="sat-extract --dataset flickr8k --download",
    usual="dataset root download images captions splits limit skip-bad encoder resize augment "
    "device out overwrite",
    resumes=True,
)
@cloup.option_group(
    "The images",
    cloup.option("--dataset", type=click.Choice(DATASETS), help="A known data set."),
    cloup.option("--root", type=PATH, help="The data set's folder.  [default: data/DATASET]"),
    cloup.option(
        "--download", is_flag=True, help="Fetch what is missing of the set and its splits."
    ),
    cloup.option(
        "--images", type=PATH, help="Your own images. Alone: a folder that holds its captions too."
    ),
    cloup.option(
        "--captions",
        type=PATH,
        multiple=True,
        help="Their captions: a file or a folder of .txt. Repeat it for train.csv, test.csv.",
    ),
    cloup.option(
        "--splits", type=PATH, help="A file that gives splits, or a folder of split lists."
    ),
    *column_options,
    cloup.option("--limit", **_COUNT, help="A fixed sample of N images from each split."),
    cloup.option("--skip-bad", is_flag=True, help="List unreadable images and go on without them."),
)
@cloup.option_group(
    "The encoder",
    cloup.option(
        "--encoder", metavar="NAME", help=f"{ENCODER_NAMES}.  [default: the cache's, or vgg16]"
    ),
    cloup.option("--weights", type=PATH, help="A local copy of its weights."),
    cloup.option(
        "--resize",
        type=click.Choice(RESIZES),
        help="The paper's central crop, or the whole image.  [default: the cache's, or whole]",
    ),
    cloup.option("--grid", **_COUNT, help="Pool the grid to N×N, for a smaller cache."),
    cloup.option(
        "--augment",
        type=click.Choice(list(AUGMENTATIONS)),
        multiple=True,
        help="Also store training images in two crops, or in three turns. Repeatable.",
    ),
    cloup.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="auto",
        help="auto: 16 bits where the device has them.",
    ),
    device_option,
)
@cloup.option_group(
    "The cache",
    cloup.option("--out", type=PATH, default="feats.h5", show_default=True, help="The cache."),
    cloup.option("--overwrite", is_flag=True, help="Encode anew; only the encoder is kept."),
)
def main(**flags: Any) -> None:
    """Encode images once, into the cache that sat-train reads.

    Run again, it continues where it stopped and encodes only new and changed images.
    """
    from show_attend_tell.extract.extraction import extract_features

    out = extract_features(**flags)
    result(out)
    note(f"Next: {_next_command(out)}")


def _next_command(out: Path) -> str:
    from show_attend_tell.shared.store.cache import Cache

    if Cache(out).contents.training_rows:
        return f"sat-train --features {shlex.quote(str(out))}"
    return f"sat-evaluate --features {shlex.quote(str(out))} --split {Cache(out).examples[0].split}"
