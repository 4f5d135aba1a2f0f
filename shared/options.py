"""Options declared once: the flag, the recipe key and the stored setting come from one field."""

import copy
import dataclasses
import difflib
import functools
import math
from collections.abc import Iterable
from typing import Any, TypeVar

from show_attend_tell.shared.messages import SatError

T = TypeVar("T")

PRECISIONS = ("auto", "float32", "bfloat16")

_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    dict: "a table",
}


def option(
    default: T,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    least: float = 0,
    most: float = math.inf,
) -> T:
    """A dataclass field that carries its help and its valid values."""
    metadata = {"help": help, "choices": choices, "least": least, "most": most}
    if isinstance(default, dict):
        fresh = functools.partial(copy.copy, default)
        return dataclasses.field(default_factory=fresh, hash=False, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def default_of(field: "dataclasses.Field[Any]") -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


def precision_option() -> str:
    return option("auto", "auto: 16 bits where the device has them.", choices=PRECISIONS)


def require_known(options: Any, names: Iterable[str]) -> None:
    known = [field.name for field in dataclasses.fields(options)]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
            raise SatError(f"There is no setting {name!r}. {hint}")


def from_keywords(options: type[T], values: dict[str, Any]) -> T:
    require_known(options, values)
    return options(**values)


def check_options(options: Any) -> None:
    """Refuse values of the wrong type or out of range, in a frozen dataclass of `option`s."""
    for name, value in check_values(type(options), vars(options)).items():
        object.__setattr__(options, name, value)


def check_values(options: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Each value checked by itself, and a whole number made a float where one is wanted."""
    require_known(options, values)
    fields = {field.name: field for field in dataclasses.fields(options)}
    return {name: _checked(fields[name], value) for name, value in values.items()}


def _checked(field: "dataclasses.Field[Any]", value: Any) -> Any:
    kind = type(default_of(field))
    choices, least, most = (field.metadata[key] for key in ("choices", "least", "most"))
    if kind is float and type(value) is int:
        value = float(value)
    if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
        wanted = _KINDS[kind]
    elif choices and value not in choices:
        wanted = "one of " + ", ".join(choices)
    elif kind in (int, float) and not (least <= value <= most and value != math.inf):
        wanted = f"{least} or more" if most == math.inf else f"from {least} to {most}"
    else:
        return value
    raise SatError(f"{field.name} must be {wanted}, not {value!r}.")
