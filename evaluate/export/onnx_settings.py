"""Builds `captioner.json`, the image resizing and decoding settings for the ONNX files."""

from typing import Any

from show_attend_tell.shared.messages import note
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.as_written import WrittenVocabulary
from show_attend_tell.shared.text.tokenizer import Special, Tokenizer

FORMAT_VERSION = 2


def onnx_settings(run: Run, tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the content of `captioner.json`: the run's default resizing and decoding settings."""
    encoding, special = run.encoding, Special(*tokenizer.special)
    decoding, (height, width) = for_run(Decoding(), run), encoding.size
    settings = {
        "format_version": FORMAT_VERSION,
        "resize": encoding.resize,
        "pixels": height if height == width else [height, width],
        "interpolation": encoding.interpolation,
        "grid": encoding.shape[:2],
        "start": special.start,
        "end": special.end,
        "max_steps": run.max_steps,
        "beam": decoding.beam,
        "length_penalty": decoding.length_penalty,
        "repeat_costs": run.repeat_costs if decoding.repeats == "avoid" else [0] * len(tokenizer),
    }
    if isinstance(tokenizer, WrittenVocabulary):
        capitalized, ending = tokenizer.writing.capitalized, tokenizer.writing.ending
        return settings | {"tokens": tokenizer.words, "capitalized": capitalized, "ending": ending}
    return settings | {"vocabulary": token_texts(tokenizer)}


def token_texts(tokenizer: Tokenizer) -> list[str]:
    """Return each token id's text, including any space, so that concatenating gives a caption."""
    ids = [index for index in range(len(tokenizer)) if index not in tokenizer.special]
    # Decode each token between two ordinary words. Decoding it alone would strip its spaces.
    word = next((index for index in ids if tokenizer.decode([index]).strip().isalpha()), ids[0])
    before = len(tokenizer.decode([word]))
    after = len(tokenizer.decode([word, word])) - before
    texts = [""] * len(tokenizer)
    for index in ids:
        texts[index] = tokenizer.decode([word, index, word])[before:-after]
    if partial := sum("\N{REPLACEMENT CHARACTER}" in text for text in texts):
        note(
            f"{partial:,} tokens hold only some of a character's bytes, so captioner.json "
            "cannot store their text. Decode the ONNX model's token ids with your own tokenizer."
        )
    return texts
