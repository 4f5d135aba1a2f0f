"""`sat-train`."""

from pathlib import Path
from typing import Any

import click

from show_attend_tell.shared.command import PATH, command, device_option, flags_of, given
from show_attend_tell.shared.messages import result
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.recipe import SHIPPED


@command(example="sat-train --features feats.h5 --attention soft --epochs 8")
@click.option("--features", type=PATH, help="The cache from sat-extract.  [default: feats.h5]")
@click.option("--out", type=PATH, help="The run folder.  [default: a new one under runs/]")
@click.option(
    "--config", type=PATH, help=f"A TOML recipe, which flags override; or {', '.join(SHIPPED)}."
)
@click.option("--resume", is_flag=True, help="Continue --out, or the newest run, as it was set.")
@click.option("--init-from", type=PATH, help='Start from the weights of a run, or "pretrained".')
@device_option
@flags_of(Settings)
def main(config: Path | None, **flags: Any) -> None:
    """Train the attention LSTM from a feature cache, and print the run's folder.

    Interrupted and run again, it continues after its last finished epoch.
    """
    from show_attend_tell.train.training import train_decoder, train_recipe

    arguments = given(flags)
    for folder in train_recipe(config, **arguments) if config else [train_decoder(**arguments)]:
        result(folder)
