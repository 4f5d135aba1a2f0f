"""Declaring and validating options. Each is both a command-line flag and a key in recipe files."""

import copy
import dataclasses
import difflib
import functools
import numbers
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from show_attend_tell.shared.messages import SatError

T = TypeVar("T")

PRECISIONS = ("auto", "float32", "bfloat16")


def option(
    default: T,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    least: float = 0,
    most: float | None = None,
    default_help: str = "",
) -> T:
    """Return a dataclass field that carries an option's help text and its valid values.

    If the real default depends on the data or on other settings, `default_help` describes it, and
    `--help` shows that description instead of `default`.
    """
    metadata = {"help": help, "choices": choices, "least": least, "most": most}
    metadata["default_help"] = default_help
    if isinstance(default, dict):
        fresh = functools.partial(copy.copy, default)
        return dataclasses.field(default_factory=fresh, hash=False, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def precision_option() -> str:
    return option(
        "auto",
        "Floating-point precision; auto uses 16 bits where the hardware supports them.",
        choices=PRECISIONS,
    )


def check_device_name(name: str | None) -> None:
    """Refuse a misspelled device name, without importing torch."""
    if name and not re.fullmatch(r"(cpu|cuda|mps)(:(0|[1-9][0-9]?))?", str(name)):
        raise SatError(f"There is no device {name!r}. Use cpu, cuda, cuda:N or mps.")


def check_count(name: str, value: Any, most: int) -> int:
    """Return an argument as an int, refusing anything but a whole number from 1 to `most`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not 1 <= int(value) <= most
    ):
        raise SatError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)


def require_known(options: Any, names: Iterable[str]) -> None:
    """Refuse a name that is not a field of the dataclass, and suggest the closest one."""
    known = [field.name for field in dataclasses.fields(options)]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
            raise SatError(f"There is no setting {name!r}. {hint}")


def from_keywords(options: type[T], values: dict[str, Any]) -> T:
    """Build a dataclass of options, with a clear error for an unknown name."""
    require_known(options, values)
    return options(**values)


def check_options(options: Any) -> None:
    """Validate the fields of a frozen dataclass of options, refusing a wrong type or range."""
    for name, value in check_values(type(options), vars(options)).items():
        object.__setattr__(options, name, value)


def check_values(options: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Check each value's type and range, and return the values, with ints cast for float fields."""
    require_known(options, values)
    fields = {field.name: field for field in dataclasses.fields(options)}
    return {name: _checked(fields[name], value) for name, value in values.items()}


def _checked(field: "dataclasses.Field[Any]", value: Any) -> Any:
    plain = value.item() if getattr(value, "ndim", None) == 0 else value  # unwrap a NumPy scalar
    try:
        return _validator(field).validate_python(plain, strict=True)
    except ValidationError as error:
        wanted = error.errors()[0]["msg"].removeprefix("Input ")
        raise SatError(f"{field.name} {wanted}, not {value!r}.") from None


@functools.cache
def _validator(field: "dataclasses.Field[Any]") -> TypeAdapter[Any]:
    choices, least, most = (field.metadata[key] for key in ("choices", "least", "most"))
    kind: Any = Literal[choices] if choices else field.type
    if kind is int:
        kind = Annotated[int, Field(ge=least, le=most)]
    elif kind is float:
        kind = Annotated[float, Field(ge=least, le=most, allow_inf_nan=False)]
    return TypeAdapter(kind)
