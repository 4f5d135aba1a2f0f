"""The interface that every decoder implements. `docs/decoders.md` explains it with examples.

Tensors are (images, captions, size): an image's captions, or its beams, share its grid.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

State = tuple[Tensor, ...]


class Step(NamedTuple):
    """What a decoder's `step` returns. Each tensor starts with (images, captions)."""

    state: State  # search reorders its captions; its later axes may grow from step to step
    output: Tensor  # the input of `logits`
    alpha: Tensor | None = None  # attention weights, for the penalty and for the maps
    gate: Tensor | None = None  # beta, which scales the context
    location: Tensor | None = None  # the index of the location that hard attention read


@runtime_checkable
class Decoder(Protocol):
    """A `torch.nn.Module`, built as `Class(settings, words, channels, **options)`.

    `words` is the vocabulary's size, and `channels` is the size of a location's vector. Each
    `--decoder-option` is a keyword argument. If the constructor has a parameter `vocabulary`, it
    gets the words in the order of their ids. A class that sets `capturable = True` is replayed as
    a CUDA graph.

    Three more members are optional. `losses(memory, whole, columns)` returns named losses that are
    added to the objective. `initialize()` sets the initial weights, once, when a run starts without
    `--init-from`. The class attribute `tokenizer` is a `Tokenizer` to use in place of a vocabulary.
    """

    def start(self, grids: Tensor, /) -> tuple[Any, State]:
        """Return any value as the memory, and the initial state as (images, ...) tensors.

        `grids` is (images, locations, channels). If examples differ in size, `start` must also take
        the keyword `mask`, which is (images, locations) and False at padding.
        """

    def embed(self, words: Tensor, /) -> Tensor:
        """Return a vector for each word id. `words` may have any shape."""

    def step(self, memory: Any, state: State, word: Tensor, live: Tensor | None, /) -> Step:
        """Advance by one embedded word.

        `live` holds the flat indices of the captions that have not ended, or is None. Results for
        the others are not used, so it can be ignored.
        """

    def logits(self, output: Tensor, previous: Tensor, /) -> Tensor:
        """Return (rows, words) logits, given rows of `Step.output` and the previous words' ids."""


@runtime_checkable
class ParallelDecoder(Decoder, Protocol):
    """A decoder that can take all its input words at once. Training then does not call `step`."""

    def sequence(self, memory: Any, state: State, words: Tensor, live: Tensor | None, /) -> Step:
        """Return what `step` would for each of the (steps, images, captions, size) words, stacked.

        The state that it returns is not used.
        """
