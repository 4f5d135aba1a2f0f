"""Every setting of decoding, with its default and its help."""

import hashlib
from dataclasses import dataclass
from typing import ClassVar

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.options import check_options, option, precision_option


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How captions are searched for."""

    GROUPS: ClassVar = {"beam": "Decoding"}

    beam: int = option(3, "Beam width; 1 is greedy.", least=1, most=1000)
    length_penalty: float = option(
        0.7, "Beams are ranked by log-probability over length to this power.", most=10
    )
    no_repeat: int = option(0, "No N words in a row come twice; 0 allows any.")
    hard_read: str = option(
        "location",
        "What a hard model reads: one location, or the mean under its attention.",
        choices=("location", "expected"),
    )
    sample: bool = option(False, "Sample words, and a hard model's locations, instead.")
    temperature: float = option(1.0, "Temperature of sampled words.", least=0.01)
    seed: int = option(0, "Seed of sampling.", most=2**32 - 1)
    precision: str = precision_option()

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def width(self) -> int:
        """How many hypotheses each photo has."""
        return 1 if self.sample else self.beam

    @property
    def name(self) -> str:
        """The settings that matter, in a form fit for a signature or a file name."""
        if self.sample:
            name = f"sample-t{self.temperature:g}-seed{self.seed}"
        else:
            name = "greedy" if self.width == 1 else f"beam{self.width}-lp{self.length_penalty:g}"
        if self.no_repeat:
            name += f"-norepeat{self.no_repeat}"
        if self.hard_read == "expected":
            name += "-expected"
        return name


@dataclass(frozen=True, kw_only=True)
class Captioning(Decoding):
    """Decoding, and what one may ask of a caption that is to be read rather than scored."""

    GROUPS: ClassVar = Decoding.GROUPS | {"prefix": "The caption"}

    prefix: str = option("", "Start the caption with these words.")
    alternatives: int = option(0, "Give the N best captions; widens the beam to N.", most=1000)
    sentence: bool = option(False, "Write it with a capital and a full stop.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample and self.alternatives > 1:
            raise SatError("Alternatives come from beam search. Drop --sample or --alternatives.")

    @property
    def width(self) -> int:
        return max(super().width, self.alternatives)

    @property
    def name(self) -> str:
        digest = hashlib.sha256(ascii(self.prefix).encode()).hexdigest()
        return super().name + (f"-prefix-{digest[:8]}" if self.prefix else "")
