"""How photos became grids. Caches and runs both record it, and must agree on it."""

from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Encoding:
    encoder: str
    weights: str  # SHA-256 of the tensors in use, whatever file they came from
    resize: str  # "crop" or "whole"
    pixels: int  # the side of the square that the encoder sees
    mean: tuple[float, ...]  # of red, green and blue, on a scale of 0 to 1
    deviation: tuple[float, ...]
    shape: tuple[int, ...]  # rows, columns, channels
    weights_file: str | None = field(default=None, compare=False)
    interpolation: str = "bilinear"
    revision: str | None = field(default=None, compare=False)  # the hub's commit

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoding":
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        return cls(**values)

    def difference(self, other: "Encoding") -> str:
        """The first way in which `other` differs, in words."""
        for name in (each.name for each in fields(self) if each.compare):
            ours, theirs = getattr(self, name), getattr(other, name)
            if ours != theirs:
                if name == "weights":
                    ours, theirs = ours[:12], theirs[:12]
                return f"{name} {ours} against {theirs}"
        return "none"
