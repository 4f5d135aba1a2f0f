"""Upgrades for run folders of earlier formats."""

import functools
import unicodedata
from pathlib import Path
from typing import Any

from show_attend_tell.shared.store.migrations.caches import encoding
from show_attend_tell.shared.text.words import (
    Splitter,
    detokenize,
    english_words,
    is_punctuation,
    tokenize,
)
from show_attend_tell.shared.text.writing import MARKER, TURKISH_LETTER, Writing

Stored = dict[str, Any]

# The defaults to assume for settings that are missing from a run saved in format 1 or 2.
_SETTINGS: Stored = {
    "sample_limits": False,
    "architecture": "lstm",
    "embed_size": 256,
    "hidden_size": 512,
    "decoder": "",
    "decoder_options": {},
    "attention": "soft",
    "attention_size": 128,
    "gate": True,
    "deep_output": True,
    "penalty": 0.05,
    "reinforce": 0.1,
    "straight_through": False,
    "entropy": 0.002,
    "expected_share": 0.5,
    "location_gate": False,
    "reward_to_go": True,
    "start_temperature": 1.0,
    "end_temperature": 1.0,
    "layers": 3,
    "heads": 4,
    "residual_dropout": 0.1,
    "tokenizer": "words",
    "min_count": 0,
    "max_words": 10_000,
    "keep_words": False,
    "avoid_repeats": False,
    "restval": True,
    "limit": 0,
    "captions_per_photo": 0,
    "location_share": 1.0,
    "objective": "likelihood",
    "dropout": 0.5,
    "word_dropout": 0.0,
    "label_smoothing": 0.1,
    "teacher_forcing": 1.0,
    "samples": 5,
    "word_temperature": 0.5,
    "repeat_penalty": 0.0,
    "epochs": 8,
    "patience": 5,
    "select": "auto",
    "val_limit": 0,
    "batch_size": 64,
    "optimizer": "adam",
    "learning_rate": 2e-3,
    "embedding_boost": 1.0,
    "schedule": "one-cycle",
    "weight_decay": 0.05,
    "clip": 5.0,
    "seed": 0,
    "precision": "auto",
}
# The settings that run format 4 added, with the values that reproduce the behaviour of older runs.
_ADDED_IN_4: Stored = {
    "text": "normalized",
    "score_as": "auto",
    "positions": "none",
    "grid_layer": 0,
}
# In format 2, a training stage inherited these settings from the stage before it.
_INHERITED = (
    *("architecture", "embed_size", "hidden_size", "attention_size", "layers", "heads"),
    *("attention", "gate", "location_gate", "deep_output"),
    *("tokenizer", "min_count", "max_words", "keep_words", "restval"),
)


def run(stored: Stored, version: int) -> Stored:
    """Upgrade the contents of `run.json`."""
    stored = stored | {"encoding": encoding(stored["encoding"], version)}
    if version < 2:
        stored = {"tokenizer_version": 1, "more_caches": [], "decoder_code": None, **stored}
    if version < 3:
        first = {name: stored.pop(name) for name in ("features", "training_data")}
        stored["caches"] = [first, *stored.pop("more_caches")]
        stored["settings"] = _settings(stored["settings"])
        stored |= {"source_weights": None, "writing": {"turkish": False, "sentences": False}}
        stored["caches"] = [cache | {"views": []} for cache in stored["caches"]]
    if version < 4:
        stored["first_rows"] = not stored["settings"]["sample_limits"]
        stored["settings"] = _format_4_settings(stored["settings"])
        stored["repeat_costs"] = [3.0 * (w in _costly_repeats()) for w in stored["vocabulary"]]
        if not {"the", "and", "with"} <= {*stored["vocabulary"][:50]}:
            # Before format 4, avoid_repeats had an effect only on English captions.
            stored["settings"]["avoid_repeats"] = False
    return stored


def stages(stored: Any, first_stage: Stored | None) -> Stored:
    """Upgrade format 2's `stages.json`, given the settings that its first stage ran with."""
    if not isinstance(stored, list):
        return dict(stored)
    if first_stage is None:
        raise ValueError(
            "this multi-stage run is in the old format 2, which cannot be read without the "
            "first stage's folder, and that folder is missing"
        )
    whole = [first_stage]  # format 2 stored only the settings that the user gave
    for stage in stored[1:]:
        whole.append(_settings({name: whole[-1][name] for name in _INHERITED} | stage))
    return {"format_version": 2, "stages": whole, "features": [], "init_from": None}


def word_splitter(tokenizer_version: int) -> Splitter:
    """Return the word-splitting function that a run's vocabulary was built with."""
    return {1: _split_version_1, 2: _split_version_2}.get(tokenizer_version, tokenize)


def plan(stored: Stored) -> Stored:
    """Upgrade the stored settings of one run's training stages, in `stages.json` or `plan.json`."""
    if stored["format_version"] < 4:
        return stored | {"stages": list(map(_format_4_settings, stored["stages"]))}
    return stored


def _format_4_settings(stored: Stored) -> Stored:
    return _ADDED_IN_4 | {name: value for name, value in stored.items() if name != "sample_limits"}


@functools.cache
def _costly_repeats() -> frozenset[str]:
    """Return the fixed list of words whose repetition was penalized in runs before format 4."""
    return frozenset(Path(__file__).with_name("costly_repeats.txt").read_text("utf-8").split())


def _settings(stored: Stored) -> Stored:
    # Drop the `critic` setting, which no longer exists. A self-critical run that used it now
    # resumes with the reward of the image's other sampled captions as its baseline.
    settings = {name: value for name, value in (_SETTINGS | stored).items() if name != "critic"}
    if (settings["select"], settings["objective"]) == ("auto", "likelihood"):
        settings["select"] = "bleu4"
    return settings


def _split_version_2(caption: str, unit: str, _writing: Writing) -> list[str]:
    """Tokenize as tokenizer version 2 did: it detected Turkish per caption, not per data set."""
    return tokenize(caption, unit, Writing(turkish=bool(TURKISH_LETTER.search(caption))))


def _split_version_1(caption: str, unit: str, _writing: Writing) -> list[str]:
    chunks = unicodedata.normalize("NFC", MARKER.sub(" ", caption)).lower().split()
    words = [word for chunk in chunks for word in _split_chunk_version_1(chunk)]
    return words if unit == "words" else list(detokenize(words))


@functools.lru_cache(maxsize=1 << 17)
def _split_chunk_version_1(chunk: str) -> tuple[str, ...]:
    plain = (c if c.isascii() or not is_punctuation(c) else " " for c in chunk.replace("’", "'"))
    return english_words("".join(plain))
