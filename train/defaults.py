"""The defaults that depend on the data and on the kind of training.

`Settings` has a fixed default for each setting. The values here replace some of those.
"""

import math
from typing import NamedTuple

from show_attend_tell.train.recipe import Values

_FEW_IMAGES, _MANY_IMAGES = 2000, 20_000
_SMALLEST_BATCH, _USUAL_BATCH = 24, 114
_USUAL_RATE, _USUAL_EPOCHS, _MAX_EPOCHS = 6e-3, 9, 16


class Facts(NamedTuple):
    """The properties of the training data and the decoder that the default settings depend on."""

    images: int  # the number of training examples
    captions: int  # the number of training captions
    tokenizer: str  # the tokenizer that suits the captions' writing system
    decoder_base: str | None  # the built-in architecture that a custom decoder inherits from
    custom_data: bool  # whether any cache holds the user's data, and not a known data set
    positions: str = "none"  # the positional encoding that the examples need


def defaults(facts: Facts, asked: Values, fine_tuning: bool) -> Values:
    """Return the defaults, given the settings that the source run, recipe and flags ask for."""
    values: Values = {"tokenizer": facts.tokenizer, "positions": facts.positions} | _for_size(facts)
    values["avoid_repeats"] = facts.images >= _FEW_IMAGES
    values["text"] = "as-written" if facts.custom_data else "normalized"
    if asked.get("architecture") == "transformer":
        rate = values["learning_rate"] / 3
        values |= {"hidden_size": 512, "learning_rate": rate, "embedding_boost": 2.0}
    elif not fine_tuning and _FEW_IMAGES <= facts.images < _MANY_IMAGES:
        # Training sets of medium size overfit the most, so they get stronger regularisation.
        values |= {"dropout": 0.45, "weight_decay": 0.2, "penalty": 0.01}
    if fine_tuning:
        # Use a low learning rate, so that the model does not forget what it has learned.
        values |= {"learning_rate": 2e-4 if facts.images < _FEW_IMAGES else 1e-3}
        values |= {"embedding_boost": 1.0}
    if asked.get("objective") == "self-critical":
        # self-critical training collapses at a high learning rate.
        values |= {"learning_rate": 1e-4, "weight_decay": 0.0, "epochs": 2, "batch_size": 64}
        # Validate on more images, because CIDEr, which picks the best epoch here, is noisy.
        values |= {"val_limit": 500}
    return values


def _for_size(facts: Facts) -> Values:
    """Return the defaults that depend on the size of the training set.

    A small set gets smaller batches and more epochs, and a large set gets a larger model.
    """
    per_epoch = min(facts.captions, 3 * facts.images)
    batch = min(_USUAL_BATCH, max(_SMALLEST_BATCH, round(math.sqrt(per_epoch))))
    epochs = _USUAL_EPOCHS * (18_000 / per_epoch) ** 0.15
    values: Values = {
        "batch_size": batch,
        "learning_rate": round(_USUAL_RATE * math.sqrt(batch / _USUAL_BATCH), 4),
        "epochs": min(_MAX_EPOCHS, max(_USUAL_EPOCHS, round(epochs))),
    }
    if facts.images >= _MANY_IMAGES:
        values |= {"hidden_size": 512, "attention_size": 128, "learning_rate": 3e-3}
    return values
