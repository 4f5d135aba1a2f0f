"""Command-line code that all commands share. It does not import torch, so `--help` is quick."""

import dataclasses
import errno
import glob
import io
import os
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import click
import cloup

from show_attend_tell import __version__
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.options import check_device_name
from show_attend_tell.shared.runtime.memory import collect_garbage_less_often, keep_freed_memory
from show_attend_tell.shared.runtime.threads import yield_idle_threads

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class _UserPath(click.Path):
    """A path in which ~ means the home folder, even in shells that do not expand it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(os.path.expanduser(value), param, ctx)  # noqa: PTH111


PATH = _UserPath(path_type=Path)

device_option = cloup.option(
    "--device", metavar="NAME", help="cpu, cuda, cuda:N or mps.  [default: a GPU if present]"
)


def expand_wildcards(
    _context: object, _argument: object, paths: tuple[Path, ...]
) -> tuple[Path, ...]:
    """Expand *, ? and [] in a command's path arguments, because Windows shells do not.

    This is a click callback. A path that exists, or that matches nothing, is left as typed.
    """
    expanded: list[Path] = []
    for path in map(Path, paths):
        matches = [] if os.path.lexists(path) else glob.glob(str(path), recursive=True)  # noqa: PTH207
        expanded += sorted(map(Path, matches)) or [path]
    return tuple(expanded)


class _Command(cloup.Command):
    usual: list[str]  # the flags that --help shows
    resumes: bool  # whether running the command again continues its interrupted work

    def main(self, *arguments: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            # On Windows, redirected output would otherwise use a legacy code page, not UTF-8.
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
        # On Windows, click would otherwise turn the star of `--allow-origin *` into file names.
        options["windows_expand_args"] = False
        return super().main(*arguments, **options)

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
        collect_garbage_less_often()
        try:
            check_device_name(ctx.params.get("device"))
            return super().invoke(ctx)
        except SatError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            advice = " The work so far is saved. Run the same command again to continue."
            note(f"\nStopped.{advice if self.resumes else ''}")
            ctx.exit(1)
        except BrokenPipeError:
            raise
        except OSError as error:
            message = str(error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                message = "The disk is full. Free some space, and run the same command again."
            elif error.filename:
                message = f"Cannot use {error.filename}: {error.strerror}."
            raise click.ClickException(message) from None


def command(
    example: str, usual: str, resumes: bool = False
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a function into a command that reports a user's mistake without a traceback.

    `--help` shows the flags that `usual` names, and `--help-all` shows every flag.
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        function = click.version_option(__version__)(function)
        function = click.help_option("--help-all", callback=_help_all, help="Show every flag.")(
            function
        )
        main = cloup.command(
            cls=_Command,
            epilog=f"\b\nExample:\n  {example}",
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        )(function)
        main.usual = [f"--{name}" for name in (*usual.split(), "help-all", "help")]
        main.resumes = resumes
        return main

    return decorate


def _help_all(ctx: click.Context, _flag: object, wanted: bool) -> None:
    if wanted:
        ctx.meta["help_all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


def flags_of(options: Any) -> Decorator:
    """Return a decorator that adds a command-line flag for each field of a dataclass.

    The fields must be declared with `option`. A flag that the user omits has the value None.
    `options.GROUPS` maps the first field of each section of `--help` to the section's heading.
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
    shown = field.metadata["default_help"] or shown
    return cloup.option(
        f"--{name}/--no-{name}" if kind is bool else f"--{name}",
        type=click.Choice(choices) if choices else kind,
        metavar={int: "N", float: "X"}.get(kind),
        default=None,
        help=field.metadata["help"] + (f"  [default: {shown}]" if shown != "" else ""),
    )


def _as_table(_context: object, _flag: object, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    """Parse KEY=VALUE flags into a dict. A value that is not valid TOML is taken as a string."""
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
    """Return only the flags that the user typed."""
    return {name: value for name, value in flags.items() if value is not None}
