"""Limits what an untrusted run folder can make the program read, write or allocate."""

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.settings import Settings

# A model with up to this many parameters is built without checking the size of its weights file.
_ALWAYS_ALLOWED_PARAMETERS = 50_000_000
_MAX_SHARED_PIXELS = 1024 * 1024
_MAX_FEATURES_PER_IMAGE = 2**28
# Matches text without control characters, which a terminal could treat as commands if printed.
_NO_CONTROLS = r"^\P{Cc}*$"


def require_inside(folder: Path, files: Iterable[str]) -> None:
    """Refuse a run whose `files` or cached evaluations are symlinks to outside its folder."""
    inside, evaluations = folder.resolve(), folder / "evaluations"
    named = [*(folder / name for name in files), evaluations]
    for paths in named, evaluations.glob("*"), evaluations.glob("*/*"):
        for path in paths:
            try:
                escapes = not path.resolve().is_relative_to(inside)
            except RuntimeError:  # raised if symlinks form a loop
                escapes = True
            if escapes:
                raise SatError(
                    f"{path} is a link that leads out of the run folder, which is not allowed for "
                    "safety. Replace the link with a copy of the file that it points to."
                )
            if path.exists() and not (path.is_file() or path.is_dir()):
                raise SatError(
                    f"{path} is not an ordinary file, but a special one such as a pipe or a "
                    "device. Download or copy the run again."
                )


def require_small(path: Path, most_bytes: int) -> None:
    if path.exists() and path.stat().st_size > most_bytes:
        raise SatError(
            f"{path} is over the limit of {most_bytes // 10**6:,} MB for that file, so it was not "
            "read. The run may be damaged. Download or copy it again."
        )


def require_backed(settings: Settings, words: int, channels: int, weights: Path) -> None:
    """Refuse to build a model that is far larger than its file of weights could hold."""
    embed, hidden, grid = settings.embed_size, settings.hidden_size, settings.grid_layer
    # Compute a lower bound on the model's number of parameters from its settings.
    parameters, channels = grid * (channels + 18 * grid), grid or channels
    parameters += 32 * channels * (settings.positions != "none")
    if settings.architecture == "transformer":
        parameters += 2 * embed * (words + channels + settings.layers * (3 * embed + hidden))
    else:
        parameters += words * embed + 4 * hidden * (embed + hidden + channels)
    if weights.exists() and parameters > max(
        _ALWAYS_ALLOWED_PARAMETERS, weights.stat().st_size // 2
    ):
        raise SatError(
            f"{weights.parent} asks for a decoder of {parameters / 1e6:,.0f} million parameters, "
            f"but {weights.name} is too small to hold them. The run may be damaged. "
            "Download or copy it again."
        )


_Word = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
_PerChannel = Annotated[list[Annotated[float, Field(allow_inf_nan=False)]], Field(max_length=3)]


class _Encoding(BaseModel, strict=True):
    encoder: Annotated[str, Field(pattern=_NO_CONTROLS)]
    resize: Literal["crop", "whole", "pad"]
    interpolation: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
    size: Annotated[list[Annotated[int, Field(ge=0, le=4096)]], Field(min_length=2, max_length=2)]
    mean: _PerChannel
    deviation: _PerChannel
    layer: Annotated[int, Field(ge=0, le=1024)] | None
    shape: Annotated[list[Annotated[int, Field(ge=1, le=2**20)]], Field(min_length=3, max_length=3)]
    ordered: bool
    scaling: _Word | None
    revision: _Word | None  # restricted to safe characters, as huggingface_hub puts it in a path


class _Settings(BaseModel, strict=True):
    # The decoder's name is restricted to module:Class, because an error message prints it in a flag
    # for the user to paste into a shell.
    decoder: Annotated[str, Field(pattern=r"^([\w.-]+:\w+)?$")]


class _Writing(BaseModel, strict=True):
    turkish: bool
    sentences: bool
    wrapped: bool = False
    capitalized: bool = False
    ending: Annotated[str, Field(max_length=2, pattern=_NO_CONTROLS)] = ""


class _AnyRun(BaseModel, strict=True):
    """The limits on the values in any `run.json`. Real training runs stay far below them."""

    encoding: _Encoding
    settings: _Settings
    writing: _Writing
    max_steps: Annotated[int, Field(ge=1, le=10_000)]
    vocabulary: Annotated[list[str], Field(min_length=4)]
    repeat_costs: list[Annotated[float, Field(ge=0, le=100)]]
    first_rows: bool = False

    @model_validator(mode="after")
    def _check_costs(self) -> Self:
        if len(self.repeat_costs) != len(self.vocabulary):
            raise ValueError("repeat_costs needs one number for each word of the vocabulary")
        return self


class _SharedEncoding(_Encoding):
    weights: Annotated[str, Field(pattern="^[0-9a-f]{0,64}$")]

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if math.prod(self.size) > _MAX_SHARED_PIXELS:
            raise ValueError(
                f"the encoder's input size must have at most {_MAX_SHARED_PIXELS:,} pixels"
            )
        if math.prod(self.shape) > _MAX_FEATURES_PER_IMAGE:
            raise ValueError(
                f"an image's feature shape must have at most {_MAX_FEATURES_PER_IMAGE:,} values"
            )
        return self


class _SharedRun(_AnyRun):
    """The stricter limits on the `run.json` of an exported run, or of one from the hub."""

    encoding: _SharedEncoding
    max_steps: Annotated[int, Field(ge=1, le=2048)]
    vocabulary: Annotated[
        list[Annotated[str, Field(max_length=2000, pattern=_NO_CONTROLS)]],
        Field(min_length=4, max_length=300_000),
    ]


def require_within_limits(stored: dict[str, Any], shared: bool, origin: str) -> None:
    """Refuse a `run.json` whose values are out of bounds. `origin` names the run in the error."""
    try:
        (_SharedRun if shared else _AnyRun).model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise SatError(
            f"The run.json of {origin} is damaged or exceeds a limit "
            f"({'.'.join(map(str, first['loc'])) or 'run'}: {first['msg']}). "
            "Download or copy the run again."
        ) from None


def without_paths(stored: dict[str, Any], origin: str) -> dict[str, Any]:
    """Remove the local file paths from the `run.json` of an exported or downloaded run.

    Raise an error if its encoder or decoder options name a path, since those cannot be dropped.
    """

    def refuse(path: str) -> str:
        raise SatError(
            f"{origin} names the path {path!r}, but an exported or downloaded run may not read "
            "local files. Ask the run's author to export it again with sat-export."
        )

    encoder = stored["encoding"]["encoder"]
    replace_paths([encoder.partition(":")[2], stored["settings"]["decoder_options"]], refuse)
    return stored | {
        "exported": True,
        "init_from": public_source(stored["init_from"]),
        "encoding": stored["encoding"] | {"weights_file": None},
        "caches": [each | {"features": []} for each in stored["caches"]],
    }


def public_source(init_from: str | None) -> str | None:
    """Return `init_from` if it names a shipped model, and None if it is a path."""
    return init_from if init_from in ("general", "pretrained") else None


def replace_paths(value: Any, replacement: Callable[[str], str]) -> Any:
    """Replace each path inside a JSON value. A file name without a folder is not a path."""
    if isinstance(value, dict):
        pairs = (replace_paths(list(pair), replacement) for pair in value.items())
        return dict(pairs)
    if isinstance(value, list):
        return [replace_paths(each, replacement) for each in value]
    return replacement(value) if isinstance(value, str) and _is_path(value) else value


def _is_path(text: str) -> bool:
    path = PureWindowsPath(text)  # a Windows path is split at both / and \
    if ".." in path.parts or len(path.parts) > 2:
        return True
    # Text with one slash could be a hub name, such as openai-community/gpt2. It counts as a path
    # only if it starts like one or ends in a file extension.
    from_a_root = bool(path.root) or text.startswith(("~/", "~\\", "./", ".\\"))
    to_a_file = len(path.parts) == 2 and bool(re.fullmatch(r"\.[a-z]+\d?", path.suffix))
    return bool(path.name) and (from_a_root or to_a_file)
