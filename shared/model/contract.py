"""What a decoder is. `docs/decoders.md` says the same with examples.

Tensors are (images, captions, size): an image's captions, or its beams, share its grid.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

State = tuple[Tensor, ...]


class Step(NamedTuple):
    """What a decoder's `step` returns. Each tensor starts with (images, captions)."""

    state: State  # search reorders it; its later axes may grow from step to step
    output: Tensor  # what `logits` is given
    alpha: Tensor | None = None  # weights over the locations, for the penalty and for pictures
    gate: Tensor | None = None  # beta
    location: Tensor | None = None  # the one that hard attention read


@runtime_checkable
class Decoder(Protocol):
    """A `torch.nn.Module`, built as `Class(settings, words, channels, **options)`.

    `words` is the vocabulary's size and `channels` the grid's depth. Each `--decoder-option` is a
    keyword argument. So is `vocabulary`, the words in the order of their ids, if the constructor
    names it. A class that sets `capturable = True` is replayed as a CUDA graph.

    Three more members are optional. `losses(memory, whole, columns)` gives named losses that are
    added to the objective. `initialize()` sets the first weights, once, when a run starts without
    `--init-from`. The class attribute `tokenizer` is a `Tokenizer` to use in place of a vocabulary.
    """

    def start(self, grids: Tensor, /) -> tuple[Any, State]:
        """From (images, locations, channels): any memory, and a state of (images, ...) tensors."""

    def embed(self, words: Tensor, /) -> Tensor:
        """A vector for each word id, whatever their shape."""

    def step(self, memory: Any, state: State, word: Tensor, live: Tensor | None, /) -> Step:
        """Advance by one embedded word.

        `live` holds the flat indices of the captions that have not ended, or is None. Results for
        the others are not used, so it can be ignored.
        """

    def logits(self, output: Tensor, previous: Tensor, /) -> Tensor:
        """(rows, words), from rows of `Step.output` and the ids of the words that were fed."""


@runtime_checkable
class ParallelDecoder(Decoder, Protocol):
    """A decoder that can take all the fed words at once. Training then does not call `step`."""

    def sequence(self, memory: Any, state: State, words: Tensor, live: Tensor | None, /) -> Step:
        """What `step` would give for each of the (steps, images, captions, size) words, stacked.

        The state that it returns is not used.
        """
