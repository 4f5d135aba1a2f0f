"""Teaching a source run the words that it lacks, before fine-tuning starts.

The fine-tuning rate is low, so that the model keeps what it knows. It is too low to learn a word.
So each frequent new word starts as a copy of the known word that it replaces, such as "dog" for a
dog's name. Then only the new words' weights are trained, at a high rate, for a few steps.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from show_attend_tell.shared.messages import first_few, note
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.model import Model, TrainedModel, load_trained
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.scoring import scored_tokens
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus

# A new word that occurs in fewer examples gets no extra training before fine-tuning.
_MIN_EXAMPLES = 3
# The most examples that are read to initialise new words, or to check that they are used.
_MAX_EXAMPLES = 128
# A new word starts as a copy of a known word only if the model predicts the known word more often
# for the new word's images than for other images, by at least this difference in frequency.
_MIN_LIFT = 0.4
_STEPS, _BATCH, _RATE = 40, 16, 0.01
_SCRAMBLED_WEIGHT = 3
_FREQUENT_SHARE = 0.1  # a word is frequent if it occurs in this fraction of the examples


def teach_new_words(
    model: Model, run: Run, caches: Caches, known: Iterable[int], word_weights: Sequence[Tensor]
) -> None:
    """Train the embeddings and output weights of the words that are not in `known`, in place."""
    new = sorted(set(range(len(run.vocabulary))) - set(known))
    with torch.no_grad():
        for weight in word_weights:
            weight[new] = weight[model.special.unknown].clone()

    rows = caches.training_rows(run.settings)
    words = {row: _ids_in(model, caches.examples[row].captions) for row in rows}
    counts = Counter(index for row in rows for index in words[row])
    if not (frequent := {index for index in new if counts[index] >= _MIN_EXAMPLES}):
        return
    random = np.random.default_rng(run.settings.seed)
    shuffled = random.permutation(rows).tolist()
    with_new = [row for row in shuffled if words[row] & frequent][:_MAX_EXAMPLES]
    without = [row for row in shuffled if not words[row] & frequent][:_MAX_EXAMPLES]

    sample = {row: words[row] for row in with_new + without}
    replaced = _replaced_words(TrainedModel.of(run, model), caches, sample, frequent)
    with torch.no_grad():
        for weight in word_weights:
            weight[list(replaced)] = weight[list(replaced.values())]
    if replaced:
        spelled = run.vocabulary.words
        pairs = (f'"{spelled[word]}" like "{spelled[old]}"' for word, old in replaced.items())
        note(f"New words start out like known ones: {first_few(pairs)}.")
    _train_rows(model, caches, list(sample), sorted(frequent), word_weights, random)


def note_unused_words(run: Run, caches: Caches, device: torch.device) -> None:
    """Tell the user which frequent words of their captions the fine-tuned model never says."""
    rows = caches.training_rows(run.settings, run.first_rows)
    rows = rows[:: -(-len(rows) // _MAX_EXAMPLES)]
    trained, unit = load_trained(run, device, run.settings.decoder), run.settings.tokenizer
    score_as = caches.score_as(run.settings)
    unused: Counter[str] = Counter()
    for row in rows:
        captions = caches.examples[row].captions
        unused.update(list(dict.fromkeys(scored_tokens(captions[0], unit, score_as))))
    for caption in _captions(trained, map(caches.read, _batches(rows))):
        for word in scored_tokens(caption, unit, score_as):
            del unused[word]
    least = max(_MIN_EXAMPLES, _FREQUENT_SHARE * len(rows))
    if words := [word for word, count in unused.most_common() if count >= least]:
        note(
            f"These words are frequent in your captions, but the model did not say them for any of "
            f"{len(rows)} training images: {first_few(words, 10)}. To teach them, add images or "
            "raise --epochs."
        )


def _replaced_words(
    source: TrainedModel, caches: Caches, words: dict[int, set[int]], frequent: set[int]
) -> dict[int, int]:
    """Map each new word to the known word that it replaces, such as a dog's name to "dog".

    `words` maps each cache row to the word ids in its reference captions. The model being
    fine-tuned must predict the known word for the new word's images, although their references lack
    it, and must predict it far less often for other images. Features that are reflected about their
    mean serve as additional other images.
    """
    model, rows = source.model, list(words)
    opposites = _negated(caches.read(rows[:_BATCH]), model, share=1)
    batches = [*map(caches.read, _batches(rows)), opposites]
    predicted = [_ids_in(model, [caption]) for caption in _captions(source, batches)]
    references = [*words.values(), *[set[int]()] * len(opposites)]

    lifts: dict[tuple[int, int], float] = defaultdict(float)
    for word in frequent:
        having = sum(word in each for each in references)
        for said, wanted in zip(predicted, references, strict=True):
            for old in said - wanted if word in wanted else said:
                lifts[word, old] += (
                    1 / having if word in wanted else -1 / (len(references) - having)
                )
    replaced: dict[int, int] = {}
    for word, old in sorted(lifts, key=lambda pair: (-lifts[pair], pair)):
        if lifts[word, old] >= _MIN_LIFT and word not in replaced and old not in replaced.values():
            replaced[word] = old
    return replaced


def _train_rows(
    model: Model,
    caches: Caches,
    rows: list[int],
    ids: list[int],
    word_weights: Sequence[Tensor],
    random: np.random.Generator,
) -> None:
    """Train only the embedding and output weights of the new words `ids`, on these cache rows.

    If a new word, such as a pet's name, is in every caption, the model could learn to say it for
    any image. To prevent that, the model is also given fake images, made by negating half of the
    feature channels, and is penalised for predicting a new word for them.
    """
    corpus = Corpus.of(model.tokenizer, caches, rows, 3)
    trained = [weight[ids].detach().requires_grad_() for weight in word_weights]
    optimizer = torch.optim.Adam(trained, _RATE)
    spellings = model.tokenizer.spellings()
    # Skip punctuation, digits and special markers.
    names = [index for index in ids if spellings[index][0].isalpha()]
    model.train()
    for _ in range(_STEPS):
        groups = random.permutation(len(rows))[:_BATCH]
        inputs = caches.read(corpus.rows[groups].tolist())
        targets = torch.from_numpy(corpus.targets(groups))
        loss = -teacher_forced(model, inputs, targets).log_p()[0].sum()
        if names:
            forced = teacher_forced(model, _negated(inputs, model, share=0.5), targets)
            chance = forced.per_word(forced.logits.softmax(1)[:, names].sum(1))
            loss -= _SCRAMBLED_WEIGHT * torch.log1p(-0.999 * chance).sum()
        for part, gradient in zip(trained, torch.autograd.grad(loss, word_weights), strict=True):
            part.grad = gradient[ids]
        optimizer.step()
        with torch.no_grad():
            for weight, part in zip(word_weights, trained, strict=True):
                weight[ids] = part


def _negated(inputs: Inputs, model: Model, share: float) -> Inputs:
    """Scramble each example's features: reflect a random `share` of channels about their mean."""
    signs = torch.where(torch.rand(len(inputs), 1, len(model.feature_mean)) < share, -1, 1)
    features = model.feature_mean + signs * (inputs.features - model.feature_mean)
    return replace(inputs, features=features)


def _captions(trained: TrainedModel, batches: Iterable[Inputs]) -> list[str]:
    return [caption.text for caption in decode([trained], batches, Decoding(beam=1))]


def _ids_in(model: Model, captions: Sequence[str]) -> set[int]:
    return {index for caption in captions for index in model.tokenizer.encode(caption)}


def _batches(rows: list[int]) -> list[list[int]]:
    return [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
