"""What the commands have in common. Nothing here imports torch, so `--help` is quick."""

import dataclasses
import errno
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from show_attend_tell.shared.memory import keep_freed_memory
from show_attend_tell.shared.messages import SatError

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path)

device_option = click.option(
    "--device", metavar="NAME", help="cpu, cuda, cuda:N or mps.  [default: cuda if present]"
)


class _Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        keep_freed_memory()
        if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would write files in its code page
            sys.stdout.reconfigure(encoding="utf-8")
        try:
            return super().invoke(ctx)
        except SatError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            message = str(error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                message = "The disk is full. Free some space; the same command then continues."
            elif error.filename:
                message = f"Cannot use {error.filename}: {error.strerror}."
            raise click.ClickException(message) from None


def command(example: str) -> Callable[[Callable[..., None]], click.Command]:
    """A click command with an example and `--version`, where a user's mistake is one message."""

    def decorate(function: Callable[..., None]) -> click.Command:
        versioned = click.version_option(package_name="show-attend-tell")(function)
        return click.command(
            cls=_Command,
            epilog=f"\b\nExample:\n  {example}",
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        )(versioned)

    return decorate


def flags_of(options: Any) -> Decorator:
    """One flag for each field of a dataclass of `option`s. A flag that is not given is None."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for field in reversed(dataclasses.fields(options)):
            name, kind = field.name.replace("_", "-"), type(field.default)
            choices = field.metadata["choices"]
            shown = {True: "on", False: "off"}[field.default] if kind is bool else field.default
            function = click.option(
                f"--{name}/--no-{name}" if kind is bool else f"--{name}",
                type=click.Choice(choices) if choices else kind,
                default=None,
                help=field.metadata["help"] + (f"  [default: {shown}]" if shown != "" else ""),
            )(function)
        return function

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed."""
    return {name: value for name, value in flags.items() if value is not None}
