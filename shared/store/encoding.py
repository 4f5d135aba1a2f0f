"""The record of how image features were made, which both caches and runs store."""

from dataclasses import dataclass, field, fields
from typing import Any


@dataclass(frozen=True)
class Encoding:
    """The encoder and preprocessing that produced a set of image features.

    Use `difference` to check whether two sets of features are compatible.
    """

    encoder: str
    weights: str  # SHA-256 of the encoder's tensors, whatever file they came from
    resize: str  # how images are fitted to the input size: "crop", "whole" or "pad"
    size: tuple[int, int]  # the encoder's input (height, width); (0, 0) for imported features
    mean: tuple[float, ...]  # the RGB means that normalize the input, on a scale of 0 to 1
    deviation: tuple[float, ...]
    # The (rows, columns, channels) of one image's feature grid, or of one vector of a
    # variable-length array.
    shape: tuple[int, ...]
    weights_file: str | None = field(default=None, compare=False)
    interpolation: str = "bilinear"
    # The commit of the encoder's repository on the Hugging Face hub.
    revision: str | None = field(default=None, compare=False)
    layer: int | None = None  # the encoder layer that gives the features; None for the default
    ordered: bool = False  # whether imported feature vectors form a sequence, such as video frames
    # The name of the rule that converted images with more than 8 bits per channel to 8 bits, or
    # None if there were no such images.
    scaling: str | None = field(default=None, compare=False)

    @property
    def from_arrays(self) -> bool:
        """Return whether the features were computed elsewhere and stored by `write_cache`."""
        return self.encoder.startswith("arrays:")

    @property
    def flags(self) -> list[str]:
        """Return the flags of `sat-extract` that choose this encoder and its input."""
        flags = ["--encoder", self.encoder, "--resize", self.resize]
        flags += ["--size", "x".join(map(str, self.size))]
        return flags if self.layer is None else [*flags, "--layer", str(self.layer)]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoding":
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        return cls(**values)

    def difference(self, other: "Encoding") -> str | None:
        """Describe why the two kinds of features cannot be mixed, or return None if they can."""
        # Compare the layer before the weights. Choosing another layer also changes the weights'
        # hash, and the layer is the more useful difference to report.
        for name in ("encoder", "layer", *(each.name for each in fields(self) if each.compare)):
            first, second = getattr(self, name), getattr(other, name)
            if first != second:
                return f"{name} {_describe(name, first)} against {_describe(name, second)}"
        if self.scaling and other.scaling and self.scaling != other.scaling:
            return (
                f"images of more than 8 bits scaled by the {self.scaling} rule "
                f"against the {other.scaling} rule"
            )
        return None


def _describe(name: str, value: Any) -> str:
    if name in ("size", "shape"):
        return "x".join(map(str, value))
    return str(value[:12] if name == "weights" else "default" if value is None else value)
