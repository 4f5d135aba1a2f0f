"""A run folder may come from anyone. What it cannot make us read, write or allocate."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.settings import Settings

_FREE_PARAMETERS = 50_000_000  # a decoder this small is built whatever its file holds


def require_inside(folder: Path, files: Iterable[str]) -> None:
    """Refuse links that lead out of the folder, from these files or where scores are kept."""
    inside, kept = folder.resolve(), folder / "evaluations"
    for paths in ([folder / name for name in files], [kept], kept.glob("*"), kept.glob("*/*")):
        for path in paths:
            try:
                escapes = not path.resolve().is_relative_to(inside)
            except RuntimeError:  # a loop of links
                escapes = True
            if escapes:
                raise SatError(
                    f"{path} is a link that leads out of the run. Put the file itself there."
                )
            if path.exists() and not (path.is_file() or path.is_dir()):
                raise SatError(f"{path} is not an ordinary file. Restore it.")


def require_small(path: Path, most_bytes: int) -> None:
    if path.exists() and path.stat().st_size > most_bytes:
        raise SatError(f"{path} is over the limit of {most_bytes // 10**6:,} MB for that file.")


def require_backed(settings: Settings, words: int, channels: int, weights: Path) -> None:
    """Refuse, before it is built, a decoder that is far larger than its stored weights."""
    embed, hidden = settings.embed_size, settings.hidden_size
    if settings.architecture == "transformer":
        least = embed * (2 * words + 2 * channels + settings.layers * (6 * embed + 2 * hidden))
    else:
        least = words * embed + 4 * hidden * (embed + hidden + channels)
    if weights.exists() and least > max(_FREE_PARAMETERS, weights.stat().st_size // 2):
        raise SatError(
            f"{weights.parent} asks for a decoder of {least / 1e6:,.0f} million parameters, and "
            f"{weights.name} is too small to hold them. Restore the run."
        )


_NO_CONTROLS = r"^\P{Cc}*$"  # of text that is printed to a terminal


class _Encoding(BaseModel, strict=True):
    encoder: Annotated[str, Field(pattern=_NO_CONTROLS)]
    size: Annotated[list[Annotated[int, Field(ge=0, le=4096)]], Field(min_length=2, max_length=2)]
    layer: Annotated[int, Field(ge=0, le=1024)] | None
    shape: list[Annotated[int, Field(ge=1, le=2**20)]]
    revision: Annotated[str, Field(pattern=r"^\w+$")] | None  # the hub's client makes it a path


class _Settings(BaseModel, strict=True):
    decoder: Annotated[str, Field(pattern=r"^([\w.-]+:\w+)?$")]  # it is printed as a flag to type


class _AnyRun(BaseModel, strict=True):
    """The limits of every `run.json`, which no training comes near."""

    encoding: _Encoding
    settings: _Settings
    max_steps: Annotated[int, Field(ge=1, le=10_000)]
    vocabulary: Annotated[list[str], Field(min_length=4)]


class _SharedEncoding(_Encoding):
    weights: Annotated[str, Field(pattern="^[0-9a-f]{0,64}$")]
    size: Annotated[list[Annotated[int, Field(ge=0, le=1024)]], Field(min_length=2, max_length=2)]


class _SharedRun(_AnyRun):
    encoding: _SharedEncoding
    max_steps: Annotated[int, Field(ge=1, le=2048)]
    vocabulary: Annotated[
        list[Annotated[str, Field(max_length=2000, pattern=_NO_CONTROLS)]],
        Field(min_length=4, max_length=300_000),
    ]


def require_within_limits(stored: dict[str, Any], shared: bool, origin: str) -> None:
    try:
        (_SharedRun if shared else _AnyRun).model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise SatError(
            f"The run.json of {origin} is damaged, or asks for too much. "
            f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None


def without_paths(stored: dict[str, Any], origin: str) -> dict[str, Any]:
    """A shared `run.json`, with no path left to follow."""

    def refuse(path: str) -> str:
        raise SatError(f"{origin} names the path {path!r}, which a shared run may not.")

    encoder = stored["encoding"]["encoder"]
    replace_paths([encoder.partition(":")[2], stored["settings"]["decoder_options"]], refuse)
    return stored | {
        "exported": True,
        "init_from": public_source(stored["init_from"]),
        "encoding": stored["encoding"] | {"weights_file": None},
        "caches": [each | {"features": []} for each in stored["caches"]],
    }


def public_source(init_from: str | None) -> str | None:
    """A shipped model's name is no path, and decides how a run that started from it decodes."""
    return init_from if init_from in ("general", "pretrained") else None


def replace_paths(value: Any, replacement: Callable[[str], str]) -> Any:
    """JSON with each text that says where a file is replaced. A bare file name does not."""
    if isinstance(value, dict):
        pairs = (replace_paths(list(pair), replacement) for pair in value.items())
        return dict(pairs)
    if isinstance(value, list):
        return [replace_paths(each, replacement) for each in value]
    return replacement(value) if isinstance(value, str) and _is_path(value) else value


def _is_path(text: str) -> bool:
    path = PureWindowsPath(text)  # which parts at either kind of slash
    if ".." in path.parts or len(path.parts) > 2:
        return True
    # One slash may also be a name on the hub, such as openai-community/gpt2.
    from_a_root = bool(path.root) or text.startswith(("~/", "~\\", "./", ".\\"))
    to_a_file = len(path.parts) == 2 and bool(re.fullmatch(r"\.[a-z]+\d?", path.suffix))
    return bool(path.name) and (from_a_root or to_a_file)
