"""Between the text that people type and read, and a model's words."""

import unicodedata

from show_attend_tell.shared.messages import SatError, some
from show_attend_tell.shared.model.loading import TrainedModel
from show_attend_tell.shared.text.tokenizer import detokenize, tokenize


def words_of(trained: TrainedModel, text: str) -> list[str]:
    """Text split as the model's training captions were."""
    return tokenize(text, trained.settings.tokenizer, trained.tokenizer_version)


def typed_ids(trained: TrainedModel, text: str, role: str) -> list[int]:
    """The ids of text that the model is made to say. `role` names the text in a refusal."""
    words, known = words_of(trained, text), trained.vocabulary.ids
    if len(words) > trained.max_steps:
        unit = "words" if trained.settings.tokenizer == "words" else "characters"
        raise SatError(
            f"The {role} has {len(words):,} {unit}, and this model's captions stop at "
            f"{trained.max_steps}. Shorten it."
        )
    if unknown := [repr(word) for word in dict.fromkeys(words) if word not in known]:
        raise SatError(
            f"The model's vocabulary lacks {some(unknown, 10)}. Reword the {role} without that."
        )
    return [known[word] for word in words]


def text_of(trained: TrainedModel, words: list[str], as_sentence: bool) -> str:
    text = detokenize(words, trained.settings.tokenizer)
    if not (as_sentence and text):
        return text
    ideographic = unicodedata.name(text[-1], "").startswith(("CJK", "HIRAGANA", "KATAKANA"))
    return text[0].title() + text[1:] + ("。" if ideographic else ".")
