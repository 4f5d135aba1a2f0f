"""The `sat-train` command: its flags, and what it prints at the end."""

import os
from pathlib import Path
from typing import Any

import click
import cloup

from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.messages import note, result, shell_command
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.recipe import SHIPPED


@command(
    example="sat-train --features feats.h5",
    usual="features out config resume init-from seeds jobs device tensorboard architecture "
    "attention decoder decoder-option tokenizer objective epochs batch-size "
    "learning-rate seed limit precision",
    resumes=True,
)
@cloup.option_group(
    "The run",
    cloup.option(
        "--features",
        type=PATH,
        multiple=True,
        help="The feature cache from sat-extract. Repeat the flag to train on several.  "
        "[default: feats.h5]",
    ),
    cloup.option("--out", type=PATH, help="The run folder.  [default: a new one under runs/]"),
    cloup.option(
        "--config",
        type=PATH,
        help=f"A TOML file of settings, or a shipped recipe: {', '.join(SHIPPED)}. "
        "Flags override it.",
    ),
    cloup.option(
        "--resume",
        is_flag=True,
        help="Continue the run in --out, or else the newest run, with its stored settings.",
    ),
    cloup.option(
        "--init-from",
        type=PATH,
        help="Fine-tune a trained model: a run folder, the model name general or pretrained, "
        "or hf:OWNER/NAME for a model on the Hugging Face Hub.",
    ),
    cloup.option(
        "--seeds",
        type=click.IntRange(min=1),
        metavar="N",
        help="Train N runs, with seeds from --seed upward. sat-compare uses them to test "
        "whether a difference is real or due to chance.",
    ),
    cloup.option(
        "--jobs",
        type=click.IntRange(min=1),
        metavar="N",
        help="How many runs of a sweep or of --seeds to train in parallel.  [default: 1]",
    ),
    cloup.option("--tensorboard", is_flag=True, help="Also log to the run's tensorboard/ folder."),
    device_option,
    cloup.option(
        "--no-graphs",
        is_flag=True,
        help="Do not use CUDA graphs. This is slower, but easier to debug.",
    ),
)
@flags_of(Settings)
def main(config: Path | None, no_graphs: bool, **flags: Any) -> None:
    """Train a decoder from a feature cache, and print the run's folder.

    If training is interrupted, the same command continues it after its last finished epoch.
    """
    from show_attend_tell.train.training import train_recipe

    folders = train_recipe(config, graphs=not no_graphs, **given(flags))
    for folder in folders:
        result(folder)
    note(_what_next(folders))


def _what_next(folders: list[Path]) -> str:
    """Say where the runs are, and suggest the command that scores them."""
    from show_attend_tell.shared.store.run import Run

    decoders = dict.fromkeys(Run.open(folder).settings.decoder for folder in folders)
    trust = [word for name in decoders if name for word in ("--decoder", name)]
    top = Path(os.path.commonpath(folders))
    if len(folders) > 1:
        compare = shell_command("sat-compare", top, *trust)
        return f"The {len(folders)} runs are in {top}. Next: {compare}"
    return f"The run is in {top}. Next: {shell_command('sat-evaluate', '--run', top, *trust)}"
