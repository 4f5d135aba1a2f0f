"""Every setting of decoding, with its default and its help."""

from dataclasses import dataclass
from typing import ClassVar

from show_attend_tell.shared.options import check_options, option, precision_option


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How captions are searched for."""

    GROUPS: ClassVar = {"beam": "Decoding"}

    beam: int = option(3, "Beam width; 1 is greedy.", least=1, most=1000)
    length_penalty: float = option(
        0.7, "Beams are ranked by log-probability over length to this power.", most=10
    )
    sample: bool = option(False, "Sample words, and a hard model's locations, instead.")
    temperature: float = option(1.0, "Temperature of sampled words.", least=0.01)
    seed: int = option(0, "Seed of sampling.", most=2**32 - 1)
    precision: str = precision_option()

    def __post_init__(self) -> None:
        check_options(self)

    @property
    def name(self) -> str:
        """The settings that matter, in a form fit for a signature or a file name."""
        if self.sample:
            return f"sample-t{self.temperature:g}-seed{self.seed}"
        return "greedy" if self.beam == 1 else f"beam{self.beam}-lp{self.length_penalty:g}"
