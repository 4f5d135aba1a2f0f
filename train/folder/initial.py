"""The weights that a run starts from: seeded ones, or another run's."""

import math

import numpy as np
import torch
from torch import Tensor

from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.model.model import FROZEN, Model, frozen_digest
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.tokenizer import Vocabulary
from show_attend_tell.train.folder.vocabulary import shared_ids
from show_attend_tell.train.inputs.caches import Caches

_IMAGES_MEASURED = 512


def initial_weights(run: Run, caches: Caches, source: Run | None) -> dict[str, Tensor]:
    torch.manual_seed(run.settings.seed)
    model = Model(run.settings, run.vocabulary, run.encoding.shape[-1])
    if source is None and hasattr(type(model.decoder), "initialize"):
        with torch.no_grad():
            model.decoder.initialize()
    weights = model.state_dict()
    if source is None:
        mean, deviation = feature_statistics(caches, caches.training_rows(run.settings))
        weights |= {"feature_mean": mean, "feature_deviation": deviation}
    else:
        weights = _transferred(weights, run, source)
    return _without_frozen(weights, model, run)


def _without_frozen(weights: dict[str, Tensor], model: Model, run: Run) -> dict[str, Tensor]:
    """Less the frozen weights that building the decoder brings anyway, such as a language model."""
    named = model.named_parameters(remove_duplicate=False)
    if not (frozen := [name for name, parameter in named if not parameter.requires_grad]):
        return weights
    again = Model(run.settings, run.vocabulary, run.encoding.shape[-1]).state_dict()
    if not (brought := {name: again[name] for name in frozen if again[name].equal(weights[name])}):
        return weights
    kept = {name: tensor for name, tensor in weights.items() if name not in brought}
    return kept | {FROZEN: frozen_digest(brought)}


def feature_statistics(caches: Caches, rows: list[int]) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation, from evenly spaced images."""
    rows = rows[:: math.ceil(len(rows) / _IMAGES_MEASURED)]
    moments = np.zeros((2, caches.encoding.shape[-1]))
    for row in rows:
        grid = caches.read([row]).features[0].double()
        moments += torch.stack([grid.mean(0), grid.square().mean(0)]).numpy()
    mean, square = torch.from_numpy(moments / len(rows))
    deviation = (square - mean.square()).clamp_min(0).sqrt()
    # After a ReLU some channels hardly ever fire. Their rare values must not be blown up.
    floor = float(deviation.mean()) / 10 or 1.0
    return mean.float(), deviation.clamp_min(floor).float()


def _transferred(fresh: dict[str, Tensor], run: Run, source: Run) -> dict[str, Tensor]:
    """The source's weights where it has them, and its rows for the words that both know."""
    known = shared_ids(run.vocabulary, source.vocabulary)
    ours, theirs = torch.tensor(list(known.items())).T
    # The tensors that have a row per word, in any decoder, are those that grow with one word more.
    longer = Vocabulary([*run.vocabulary.words, "<another>"])
    grown = Model(run.settings, longer, run.encoding.shape[-1]).state_dict()
    learned = source.best_weights()
    own = [name for name in fresh if name.startswith("decoder.")]
    if FROZEN in learned:  # the source left those out that its decoder brings
        own = [name for name in own if name in learned or not grown[name].equal(fresh[name])]
    if (left := [name for name in own if name not in learned]) == own:
        raise SatError(
            f"{source.folder} has another decoder, and shares no weight with this one. "
            "Leave out --init-from."
        )
    for name in (name for name in fresh if name in learned):
        per_word = grown[name].shape != fresh[name].shape
        fixed_axes = slice(1, None) if per_word else slice(None)
        if learned[name].shape[fixed_axes] != fresh[name].shape[fixed_axes]:
            raise SatError(
                f"{source.folder} has other sizes: {name} is {tuple(learned[name].shape)}, not "
                f"{tuple(fresh[name].shape)}. Leave the sizes out, and they are taken from it."
            )
        if per_word:
            fresh[name][ours] = learned[name][theirs].to(fresh[name].dtype)
        else:
            fresh[name] = learned[name].to(fresh[name].dtype)
    new = first_few(name.removeprefix("decoder.") for name in left)
    anew = f" These start anew: {new}." if left else ""
    note(
        f"Starting from {run.init_from}, which knows {len(known):,} of {len(run.vocabulary):,} "
        f"words and has {len(own) - len(left)} of {len(own)} weights.{anew}"
    )
    return fresh
