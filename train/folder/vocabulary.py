"""A new run's vocabulary, which is built from its training captions and its source run."""

from typing import NamedTuple

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.custom_decoder import custom_tokenizer
from show_attend_tell.shared.model.search.repeats import learn_repeat_costs
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.as_written import (
    case_group,
    make_vocabulary,
    respelled,
    split_as_written,
    written_words,
)
from show_attend_tell.shared.text.tokenizer import (
    SPECIAL_TOKENS,
    Vocabulary,
    commonest_words,
    split_all,
)
from show_attend_tell.shared.text.words import tokenize
from show_attend_tell.shared.text.writing import Writing


class RunText(NamedTuple):
    """The fields of a `Run` that come from its captions."""

    vocabulary: Vocabulary
    max_steps: int
    repeat_costs: list[float]


def learn_text(captions: list[str], settings: Settings, source: Run | None) -> RunText:
    """Build the vocabulary, and find the longest caption and the costs of repeating a word."""
    custom = custom_tokenizer(settings)
    vocabulary = Vocabulary(custom.spellings()) if custom else _built_in(captions, settings, source)
    encoded = (custom or vocabulary).encode_all(captions)
    max_steps, source_costs = max(map(len, encoded)) + 1, {}
    if source is not None and not custom and _keeps_words(settings, source):
        max_steps = max(max_steps, source.max_steps)
        shared = shared_ids(vocabulary, source.vocabulary)
        source_costs = {index: source.repeat_costs[old] for index, old in shared.items()}
    if custom:
        # Do not penalise repeats: a custom tokenizer's tokens may be word pieces, which often
        # repeat in correct text.
        return RunText(vocabulary, max_steps, [0.0] * len(vocabulary))
    costs = learn_repeat_costs(encoded, len(vocabulary), source_costs)
    # Penalise repeats of words only. Punctuation, numbers and single characters may repeat freely.
    pairs = zip(vocabulary.words, costs, strict=True)
    costs = [cost if word[1:] and word[0].isalpha() else 0.0 for word, cost in pairs]
    return RunText(vocabulary, max_steps, costs)


def shared_ids(vocabulary: Vocabulary, source: Vocabulary) -> dict[int, int]:
    """Map word ids in `vocabulary` to their ids in `source`, for the words that both contain."""
    if vocabulary.words == source.words:
        # Keep the ids. Matching by spelling could fail, because a custom tokenizer may spell two
        # tokens alike.
        return {index: index for index in range(len(source))}
    exact = respelled(source, like=vocabulary)
    known = {case_group(word): index for word, index in exact.items()} | exact
    found = (known.get(word, known.get(case_group(word))) for word in vocabulary.words)
    return {index: old for index, old in enumerate(found) if old is not None}


def _built_in(captions: list[str], settings: Settings, source: Run | None) -> Vocabulary:
    as_written, unit = settings.text == "as-written", settings.tokenizer
    writing = Writing.of(captions, as_written)
    split = split_all(tuple(captions), split_as_written if as_written else tokenize, unit, writing)
    if as_written and unit == "words":
        words = written_words(split, writing, settings.min_count, settings.max_words)
    else:
        words = commonest_words(split, settings.min_count, settings.max_words)
    if len(words) <= len(SPECIAL_TOKENS):
        raise SatError(
            "No word occurs often enough in the training captions. Lower --min-count, raise "
            "--max-words or, for a script without spaces, use --tokenizer chars."
        )
    vocabulary = make_vocabulary(words, settings.text, unit, writing)
    if source is None or not _keeps_words(settings, source):
        return vocabulary
    # If the new captions capitalise a word differently from the model that is being fine-tuned, use
    # the captions' spelling.
    respelling = {case_group(word): word for word in words if word[1:]}
    old = respelled(source.vocabulary, like=vocabulary)
    old_words = [w if w in vocabulary.ids else respelling.get(case_group(w), w) for w in old]
    return make_vocabulary(list(dict.fromkeys(old_words + words)), settings.text, unit, writing)


def _keeps_words(settings: Settings, source: Run) -> bool:
    return settings.keep_words and source.settings.tokenizer == settings.tokenizer
