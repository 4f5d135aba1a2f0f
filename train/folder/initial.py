"""The weights that a run starts from: random ones, or those of the run that it fine-tunes."""

import math

import torch
from torch import Tensor

from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.model.model import FROZEN, Model, frozen_digest
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.tokenizer import Vocabulary
from show_attend_tell.train.folder.new_words import teach_new_words
from show_attend_tell.train.folder.vocabulary import shared_ids
from show_attend_tell.train.inputs.caches import Caches

_EXAMPLES_MEASURED = 512


def initial_weights(run: Run, caches: Caches, source: Run | None) -> dict[str, Tensor]:
    """Return the weights to store as a new run's first checkpoint."""
    torch.manual_seed(run.settings.seed)
    model = _new_model(run, run.vocabulary)
    if source is not None:
        _start_from(source, model, run, caches)
    else:
        if hasattr(type(model.decoder), "initialize"):
            with torch.no_grad():
                model.decoder.initialize()
        rows = caches.training_rows(run.settings)
        model.feature_mean, model.feature_deviation = feature_statistics(caches, rows)
    return _without_frozen(model, run)


def feature_statistics(caches: Caches, rows: list[int]) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and standard deviation, measured on evenly spaced examples."""
    rows = rows[:: math.ceil(len(rows) / _EXAMPLES_MEASURED)]
    moments = torch.zeros(2, caches.encoding.shape[-1], dtype=torch.float64)
    for row in rows:
        inputs = caches.read([row])
        vectors = (
            inputs.features[0] if inputs.mask is None else inputs.features[inputs.mask]
        ).double()
        moments += torch.stack([vectors.mean(0), vectors.square().mean(0)])
    mean, square = moments / len(rows)
    deviation = (square - mean.square()).clamp_min(0).sqrt()
    # After a ReLU, some channels are almost always zero. Set a minimum standard deviation, so that
    # standardising does not blow up their rare non-zero values.
    floor = float(deviation.mean()) / 10 or 1.0
    return mean.float(), deviation.clamp_min(floor).float()


def _new_model(run: Run, vocabulary: Vocabulary) -> Model:
    return Model(run.settings, vocabulary, run.encoding.shape[-1])


def _without_frozen(model: Model, run: Run) -> dict[str, Tensor]:
    """Return the weights, omitting frozen ones that the decoder's constructor reloads."""
    weights, named = model.state_dict(), model.named_parameters(remove_duplicate=False)
    if not (frozen := [name for name, parameter in named if not parameter.requires_grad]):
        return weights
    rebuilt = _new_model(run, run.vocabulary).state_dict()
    if not (reloaded := {n: rebuilt[n] for n in frozen if rebuilt[n].equal(weights[n])}):
        return weights
    stored = {name: tensor for name, tensor in weights.items() if name not in reloaded}
    return stored | {FROZEN: frozen_digest(reloaded)}


def _start_from(source: Run, model: Model, run: Run, caches: Caches) -> None:
    """Copy the weights of the --init-from run into the model, and train any new words' weights."""
    weights, learned = model.state_dict(), source.best_weights()
    known = shared_ids(run.vocabulary, source.vocabulary)
    new_ids, source_ids = torch.tensor(list(known.items())).T
    # Find the weights that have one row per word: build the model with one more word, and see which
    # shapes change.
    larger = _new_model(run, Vocabulary([*run.vocabulary.words, "<another>"])).state_dict()
    per_word = {name for name in weights if larger[name].shape != weights[name].shape}

    names = [name for name in weights if name.startswith("decoder.")]
    if FROZEN in learned:
        # The --init-from run did not save the frozen weights that the decoder's constructor
        # reloads.
        names = [name for name in names if name in learned or not larger[name].equal(weights[name])]
    if (missing := [name for name in names if name not in learned]) == names:
        raise SatError(
            f"Cannot fine-tune {source.folder}: it has another decoder, and shares no weight "
            "with the decoder that you are training. Leave out --init-from."
        )
    for name in (name for name in weights if name in learned):
        fixed_axes = slice(1 if name in per_word else 0, None)
        if learned[name].shape[fixed_axes] != weights[name].shape[fixed_axes]:
            raise SatError(
                f"{source.folder} has other sizes than the new model: its weight {name} is "
                f"{tuple(learned[name].shape)}, not "
                f"{tuple(weights[name].shape)}. To fine-tune it, leave out the flags that set "
                "layer sizes, such as --hidden-size."
            )
        if name in per_word:
            weights[name][new_ids] = learned[name][source_ids].to(weights[name].dtype)
        else:
            weights[name].copy_(learned[name])
    untrained = first_few(name.removeprefix("decoder.") for name in missing)
    note(
        f"Starting from {run.init_from}, which knows {len(known):,} words. Your captions add "
        f"{len(run.vocabulary) - len(known):,}."
        + (f" It lacks these weights, which start at random: {untrained}." if missing else "")
    )
    trainable = {name: x for name, x in model.named_parameters() if x.requires_grad}
    word_weights = [x for name, x in trainable.items() if name in per_word and name in learned]
    if word_weights and len(known) < len(run.vocabulary):
        teach_new_words(model, run, caches, known, word_weights)
