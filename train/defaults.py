"""The defaults that follow the data and the kind of training.

`Settings` has a value for each setting, and these are the departures from it.
"""

import math
from typing import NamedTuple

from show_attend_tell.train.recipe import Values

_FEW_IMAGES, _MANY_IMAGES = 2000, 20_000
_SMALLEST_BATCH, _USUAL_BATCH = 24, 114
_USUAL_RATE, _USUAL_EPOCHS, _MOST_EPOCHS = 6e-3, 9, 16


class Facts(NamedTuple):
    photos: int  # that are trained on
    captions: int  # of those
    tokenizer: str  # the one that suits them
    decoder_base: str | None  # the architecture of which the user's own decoder is a subclass
    custom_data: bool  # whether any cache holds the user's data, and not a known data set


def defaults(facts: Facts, asked: Values, fine_tuning: bool) -> Values:
    """`asked` are the settings that the source run, the recipe and the flags decide."""
    values: Values = {"tokenizer": facts.tokenizer} | _for_size(facts)
    values["avoid_repeats"] = facts.photos >= _FEW_IMAGES
    values["text"] = "as-written" if facts.custom_data else "normalized"
    if asked.get("architecture") == "transformer":
        rate = values["learning_rate"] / 3
        values |= {"hidden_size": 512, "learning_rate": rate, "embedding_boost": 2.0}
    elif not fine_tuning and _FEW_IMAGES <= facts.photos < _MANY_IMAGES:
        # It has the steps to learn so many images by heart, and they are too few to prevent that.
        values |= {"dropout": 0.45, "weight_decay": 0.2, "penalty": 0.01}
    if fine_tuning:  # a higher rate undoes what the source has learned
        values |= {"learning_rate": 2e-4 if facts.photos < _FEW_IMAGES else 1e-3}
        values |= {"embedding_boost": 1.0}
    if asked.get("objective") == "self-critical":  # which collapses at a high rate
        values |= {"learning_rate": 1e-4, "weight_decay": 0.0, "epochs": 2, "batch_size": 64}
        values |= {"val_limit": 500}  # it goes by CIDEr, which is noisier than the loss
    return values


def _for_size(facts: Facts) -> Values:
    """A small set gets smaller steps, and more of them. A large one gets a larger model."""
    per_epoch = min(facts.captions, 3 * facts.photos)
    batch = min(_USUAL_BATCH, max(_SMALLEST_BATCH, round(math.sqrt(per_epoch))))
    epochs = _USUAL_EPOCHS * (18_000 / per_epoch) ** 0.15
    values: Values = {
        "batch_size": batch,
        "learning_rate": round(_USUAL_RATE * math.sqrt(batch / _USUAL_BATCH), 4),
        "epochs": min(_MOST_EPOCHS, max(_USUAL_EPOCHS, round(epochs))),
    }
    if facts.photos >= _MANY_IMAGES:
        values |= {"hidden_size": 512, "attention_size": 128, "learning_rate": 3e-3}
    return values
