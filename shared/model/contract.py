"""The interface that every decoder implements. `docs/decoders.md` explains it with examples.

Tensors are (images, captions, size): an image's captions, or its beams, share its grid.
"""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

State = tuple[Tensor, ...]


class Step(NamedTuple):
    """What a decoder's `step` returns. Each tensor starts with (images, captions)."""

    # The recurrent state. Beam search reorders it along the caption axis. The axes after that one
    # may grow from step to step, as a key-value cache does.
    state: State
    output: Tensor  # what the decoder's `logits` method takes to predict the next word
    alpha: Tensor | None = None  # attention weights, for the attention penalty and attention maps
    gate: Tensor | None = None  # beta, the gate that scales the context vector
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
        """Return the memory and the initial state, which is a tuple of (images, ...) tensors.

        The memory is any value that is computed once from the image features and passed to every
        call of `step`.

        `grids` is (images, locations, channels). If examples differ in size, `start` must also take
        the keyword `mask`, which is (images, locations) and False at padding.
        """

    def embed(self, words: Tensor, /) -> Tensor:
        """Return a vector for each word id. `words` may have any shape."""

    def step(self, memory: Any, state: State, word: Tensor, live: Tensor | None, /) -> Step:
        """Advance the decoder by one embedded word.

        `live` holds the flat indices of the captions that have not ended, or is None. A decoder may
        use it to skip the ended captions, whose results are never used, or may ignore it.
        """

    def logits(self, output: Tensor, previous: Tensor, /) -> Tensor:
        """Return (rows, words) logits, given rows of `Step.output` and the previous words' ids."""


@runtime_checkable
class ParallelDecoder(Decoder, Protocol):
    """A decoder that can take all its input words at once. Training then does not call `step`."""

    def sequence(self, memory: Any, state: State, words: Tensor, live: Tensor | None, /) -> Step:
        """Process all steps at once, and return the results of `step` stacked along a first axis.

        `words` is (steps, images, captions, size). The returned state is not used.
        """
