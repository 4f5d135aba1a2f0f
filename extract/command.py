"""The `sat-extract` command."""

from pathlib import Path
from typing import Any

import click
import cloup

from show_attend_tell.data.flags import column_options
from show_attend_tell.data.sets.layouts import DATASETS
from show_attend_tell.extract.catalog import ENCODER_NAMES, RESIZES
from show_attend_tell.extract.views import AUGMENTATIONS
from show_attend_tell.shared.command import PATH, command, device_option
from show_attend_tell.shared.messages import note, result, shell_command
from show_attend_tell.shared.options import PRECISIONS

_COUNT: dict[str, Any] = {"type": click.IntRange(min=1), "metavar": "N"}
# With fewer training images than this, suggest fine-tuning the pretrained "general" model.
_FEW_IMAGES = 2000


@command(
    example="sat-extract --dataset flickr8k --download",
    usual="dataset root download images captions splits limit skip-bad encoder size resize "
    "device out overwrite",
    resumes=True,
)
@cloup.option_group(
    "The images",
    cloup.option(
        "--dataset",
        type=click.Choice(DATASETS),
        help="A standard data set, or shapes, a small synthetic one that needs no download.",
    ),
    cloup.option("--root", type=PATH, help="The data set's folder.  [default: data/DATASET]"),
    cloup.option(
        "--download", is_flag=True, help="Download the data set and its splits, if missing."
    ),
    cloup.option(
        "--images",
        type=PATH,
        help="A folder of your own images. Without --captions, it must hold the captions too.",
    ),
    cloup.option(
        "--captions",
        type=PATH,
        multiple=True,
        help="A caption file, or a folder of .txt files. Repeat the flag for several files, "
        "such as train.csv and test.csv.",
    ),
    cloup.option(
        "--splits",
        type=PATH,
        help="A file with each image's split, or a folder with train.txt, val.txt and test.txt.",
    ),
    *column_options,
    cloup.option("--limit", **_COUNT, help="Use a fixed sample of N images from each split."),
    cloup.option(
        "--skip-bad", is_flag=True, help="List unreadable images and continue without them."
    ),
)
@cloup.option_group(
    "The encoder",
    cloup.option(
        "--encoder", metavar="NAME", help=f"{ENCODER_NAMES}.  [default: the cache's, or vgg16]"
    ),
    cloup.option("--weights", type=PATH, help="A local copy of the encoder's weights."),
    cloup.option(
        "--size",
        metavar="N|HxW",
        help="The encoder's input in pixels: a square's side, or height x width, such as 64x320.  "
        "[default: the cache's, or the encoder's own]",
    ),
    cloup.option(
        "--resize",
        type=click.Choice(RESIZES),
        help="How an image is fitted to --size. crop keeps its centre, as in the paper. whole "
        "stretches it. pad keeps its aspect ratio and adds padding, which attention ignores.  "
        "[default: the cache's, or whole]",
    ),
    cloup.option(
        "--layer",
        type=click.IntRange(min=0),
        metavar="N",
        help="Store the output of this stage or block. In a convolutional encoder, an earlier one "
        "gives a finer grid.  [default: the cache's, or the encoder's own]",
    ),
    cloup.option(
        "--grid",
        **_COUNT,
        help="Average-pool each image's grid of features to N cells on its longer side, for a "
        "smaller cache.",
    ),
    cloup.option(
        "--augment",
        type=click.Choice(list(AUGMENTATIONS)),
        multiple=True,
        help="Also store the features of two random crops of each training image. This "
        "augmentation helps on small data sets.",
    ),
    cloup.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="auto",
        help="The floating-point type that the encoder computes in.  [default: the cache's, or "
        "16 bits if the "
        "device supports them]",
    ),
    device_option,
)
@cloup.option_group(
    "The cache",
    cloup.option(
        "--out", type=PATH, default="feats.h5", show_default=True, help="The file to write."
    ),
    cloup.option(
        "--overwrite",
        is_flag=True,
        help="Replace the cache instead of updating it. Encoder options that you leave out are "
        "still taken from the old cache.",
    ),
)
def main(**flags: Any) -> None:
    """Encode images into a file of features (the feature cache), which sat-train reads.

    If you run it again, it continues where it stopped, and encodes only new and changed images.
    """
    from show_attend_tell.extract.extraction import extract_features

    out = extract_features(**flags)
    result(out)
    note(f"Next: {_next_command(out)}")


def _next_command(out: Path) -> str:
    from show_attend_tell.shared.store.cache import Cache
    from show_attend_tell.shared.store.run import Run
    from show_attend_tell.shared.store.run_files import GENERAL

    cache = Cache(out)
    if not (rows := cache.contents.training_rows):
        return shell_command("sat-evaluate", "--features", out, "--split", cache.examples[0].split)
    is_small = cache.contents.source.dataset == "own" and len(rows) < _FEW_IMAGES
    if (
        is_small
        and cache.max_parts == 1
        and not Run.open(GENERAL).encoding.difference(cache.encoding)
    ):
        return shell_command("sat-train", "--features", out, "--init-from", "general")
    return shell_command("sat-train", "--features", out)
