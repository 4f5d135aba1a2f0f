"""What the commands have in common. Nothing here imports torch, so `--help` is quick."""

import dataclasses
import errno
import io
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import click
import cloup

from show_attend_tell import __version__
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.runtime.memory import keep_freed_memory
from show_attend_tell.shared.runtime.threads import yield_idle_threads

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path)

device_option = cloup.option(
    "--device", metavar="NAME", help="cpu, cuda, cuda:N or mps.  [default: a GPU if present]"
)


class _Command(cloup.Command):
    usual: list[str]  # the flags that --help shows
    resumes: bool  # whether it continues when it is run again

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for flag in self.params:
            if isinstance(flag, click.Option):
                flag.hidden = not (ctx.meta.get("help_all") or {*flag.opts} & {*self.usual})
        for group in self.option_groups:
            group.hidden = all(flag.hidden for flag in group.options)
        super().format_help(ctx, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        yield_idle_threads()
        keep_freed_memory()
        if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would write files in its code page
            sys.stdout.reconfigure(encoding="utf-8")
        try:
            return super().invoke(ctx)
        except SatError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            advice = (
                " The work so far is kept: the same command continues it." if self.resumes else ""
            )
            note(f"\nStopped.{advice}")
            ctx.exit(1)
        except BrokenPipeError:
            raise
        except OSError as error:
            message = str(error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                message = "The disk is full. Free some space; the same command then continues."
            elif error.filename:
                message = f"Cannot use {error.filename}: {error.strerror}."
            raise click.ClickException(message) from None


def command(
    example: str, usual: str, resumes: bool = False
) -> Callable[[Callable[..., None]], click.Command]:
    """A command where a user's mistake is one message. `--help` shows only the `usual` flags."""

    def decorate(function: Callable[..., None]) -> click.Command:
        function = click.version_option(__version__)(function)
        function = click.help_option("--help-all", callback=_help_all, help="Show every flag.")(
            function
        )
        made = cloup.command(
            cls=_Command,
            epilog=f"\b\nExample:\n  {example}",
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        )(function)
        made.usual = [f"--{name}" for name in (*usual.split(), "help-all", "help")]
        made.resumes = resumes
        return made

    return decorate


def _help_all(ctx: click.Context, _flag: object, wanted: bool) -> None:
    if wanted:
        ctx.meta["help_all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


def flags_of(options: Any) -> Decorator:
    """One flag for each field of a dataclass of `option`s. A flag that is not given is None.

    `options.GROUPS` gives each heading of `--help` under the name of its first field.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        groups: dict[str, list[Decorator]] = {}
        for field in dataclasses.fields(options):
            if field.name in options.GROUPS:
                group = groups[options.GROUPS[field.name]] = []
            group.append(_flag(field))
        for heading, flags in reversed(groups.items()):
            function = cloup.option_group(heading, *flags)(function)
        return function

    return decorate


def _flag(field: "dataclasses.Field[Any]") -> Decorator:
    name, kind = field.name.replace("_", "-"), cast(Any, field.type)
    if kind == dict[str, Any]:
        return cloup.option(
            f"--{name.removesuffix('s')}",
            field.name,
            metavar="KEY=VALUE",
            multiple=True,
            callback=_as_table,
            help=field.metadata["help"],
        )
    choices = field.metadata["choices"]
    shown = ("on" if field.default else "off") if kind is bool else field.default
    return cloup.option(
        f"--{name}/--no-{name}" if kind is bool else f"--{name}",
        type=click.Choice(choices) if choices else kind,
        metavar={int: "N", float: "X"}.get(kind),
        default=None,
        help=field.metadata["help"] + (f"  [default: {shown}]" if shown != "" else ""),
    )


def _as_table(_context: object, _flag: object, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    """A value is read as in a recipe, or else is text."""
    table = {}
    for key, equals, value in (pair.partition("=") for pair in pairs):
        if not (key and equals):
            raise click.BadParameter(f"write {key + equals + value!r} as KEY=VALUE.")
        try:
            table[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            table[key] = {"True": True, "False": False}.get(value, value)
    return table or None


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed."""
    return {name: value for name, value in flags.items() if value is not None}
