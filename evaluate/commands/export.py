"""The `sat-export` command."""

from typing import Any

import click

from show_attend_tell.evaluate.commands.flags import decoder_option
from show_attend_tell.shared.command import PATH, command, given


@command(example="sat-export --run runs/soft --out my-captioner", usual="run out onnx overwrite")
@click.option("--run", type=PATH, help="The run to share.  [default: the newest under runs/]")
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The folder to write.")
@click.option("--onnx", is_flag=True, help="Also export to ONNX, which runs without torch.")
@click.option("--int8", is_flag=True, help="Write ONNX with 8-bit weights, a quarter of the size.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export, and its model card.")
@click.option("--weights", type=PATH, help="For --onnx: the encoder's weights, if they have moved.")
@decoder_option
def main(**flags: Any) -> None:
    """Write a run's weights, settings and model card as a folder that can be shared."""
    from show_attend_tell.evaluate.export.folder import export_run

    export_run(**given(flags))
