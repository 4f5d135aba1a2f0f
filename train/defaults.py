"""The defaults that follow the data and the kind of training. The others are in `Settings`."""

from typing import NamedTuple

from show_attend_tell.train.recipe import Values


class Facts(NamedTuple):
    tokenizer: str  # the one that suits the training captions
    decoder_base: str | None  # the architecture of which the user's own decoder is a subclass


def defaults(facts: Facts, asked: Values, fine_tuning: bool) -> Values:
    return {"tokenizer": facts.tokenizer}
