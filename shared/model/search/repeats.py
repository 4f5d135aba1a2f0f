"""Search that avoids naming a thing twice, as in "a stove and a stove"."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from show_attend_tell.shared.model.search.beam import Rule
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import GENERAL, Run
from show_attend_tell.shared.text.tokenizer import Tokenizer
from show_attend_tell.shared.text.words import tokenize

D = TypeVar("D", bound=Decoding)

# Taken from a word's log-probability. A ban would also stop a model that is sure of its "a red
# circle and a red square".
REPEAT_COST = 3.0
_SMALL_WORDS = """
    a an the his her its their it some that 's and or but as while is are
    at by down for from in into near next of on onto out over through to under up with
"""


def for_run(decoding: D, run: Run) -> D:
    """Settle `repeats="auto"`. The costs are for English words, which other languages share."""
    if decoding.repeats != "auto":
        return decoding
    english = {"the", "and", "with"} <= set(run.vocabulary.words[:50])
    avoid = run.settings.avoid_repeats and english and not decoding.sample
    return replace(decoding, repeats="avoid" if avoid else "allow")


def share_repeating(captions: Sequence[str]) -> float:
    """The share of captions that search would charge for a repeat."""
    named = ([word for word in tokenize(each) if word in _english_words()] for each in captions)
    repeating = [words for words in named if len(set(words)) < len(words)]
    return len(repeating) / max(len(captions), 1)


def repeat_costs(tokenizer: Tokenizer) -> Tensor:
    """What it costs to say each id again. Other languages' words are free, small or not."""
    nouns_and_such = _english_words()
    return torch.tensor(
        [REPEAT_COST if w in nouns_and_such else 0.0 for w in tokenizer.spellings()]
    )


@functools.cache
def _english_words() -> frozenset[str]:
    """The everyday words that `general` knows, but for the small ones, and single characters."""
    words = Run.open(GENERAL).vocabulary.words
    return frozenset(word for word in words if word.isalpha() and word[1:]) - {
        *_SMALL_WORDS.split()
    }


def charging(costs: Tensor) -> Rule:
    return lambda log_p, fed: log_p.scatter(-1, fed, log_p.gather(-1, fed) - costs[fed])


def charged(words: Tensor, costs: Tensor) -> Tensor:
    """What each of (images, steps) words was charged."""
    said_before = (words.unsqueeze(-1) == words.unsqueeze(-2)).tril(-1).any(-1)
    return torch.where(said_before, costs[words], 0)
