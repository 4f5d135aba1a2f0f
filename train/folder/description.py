"""What a run is, from its settings and data, and how two differ."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.own_decoder import code_digest, import_decoder
from show_attend_tell.shared.model.transformer import TransformerDecoder
from show_attend_tell.shared.settings import SIZES, Settings
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import RUNS, CacheUsed, Run, require_trusted
from show_attend_tell.shared.text.tokenizer import (
    SPECIAL_TOKENS,
    Vocabulary,
    commonest_words,
)
from show_attend_tell.shared.text.words import choose_tokenizer
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import training_captions

# What --init-from takes from its run, unless told otherwise.
_SHAPE = ("architecture", "attention", "gate", "location_gate", "deep_output", *SIZES)
_TEXT = ("min_count", "max_words", "keep_words", "restval")


def describe(
    caches: Caches, given: dict[str, Any], source: Run | None, init_from: Path | None
) -> Run:
    """The run that these arguments ask for, not yet in any folder."""
    if source is not None:
        source.require_encoding(caches.encoding, caches.each[0].path)
        require_trusted(source, given.get("decoder"))
        given = _inherited(source.settings, given)
    settings = Settings(**given)
    if settings.decoder:
        settings = _with_its_architecture(settings)
    if settings.objective == "self-critical" and source is None:
        raise SatError("Self-critical training improves a trained run. Name it with --init-from.")
    caches.require_separate_splits(settings)
    if "tokenizer" not in given:
        rows = caches.training_rows(settings)
        tokenizer = choose_tokenizer(text for row in rows for text in caches.entries[row].captions)
        settings = dataclasses.replace(settings, tokenizer=tokenizer)
    words = commonest_words(
        training_captions(caches, settings), settings.min_count, settings.max_words
    )
    if len(words) == len(SPECIAL_TOKENS):
        raise SatError(
            "No word occurs often enough in the training captions. Lower --min-count or, "
            "for a script without spaces, use --tokenizer chars."
        )
    max_steps = max(map(len, training_captions(caches, settings))) + 1
    if source is not None and settings.keep_words:
        words = list(dict.fromkeys(source.vocabulary.words + words))
        max_steps = max(max_steps, source.max_steps)
    run = Run(
        folder=RUNS,
        settings=settings,
        encoding=caches.encoding,
        vocabulary=Vocabulary(words, settings.tokenizer),
        max_steps=max_steps,
        caches=[],
        init_from=None if init_from is None else init_from.as_posix(),
        decoder_code=code_digest(settings.decoder) if settings.decoder else None,
    )
    return with_data(run, caches)


def with_data(run: Run, caches: Caches) -> Run:
    used = [CacheUsed([], run.training_data(cache)) for cache in caches.each]
    return dataclasses.replace(run, encoding=caches.encoding, caches=used)


def placed(run: Run, folder: Path, caches: Caches) -> Run:
    pairs = zip(caches.each, run.all_training_data, strict=True)
    used = [CacheUsed(_places(cache, folder), fingerprint) for cache, fingerprint in pairs]
    return dataclasses.replace(run, folder=folder, caches=used)


def difference(run: Run, wanted: Run) -> str | None:
    ours, theirs = vars(run.settings), vars(wanted.settings)
    for name in ours:
        if ours[name] != theirs[name]:
            return f"its {name} is {ours[name]}, not {theirs[name]}"
    if _source_folder(run) != _source_folder(wanted):
        return f"its init_from is {run.init_from}, not {wanted.init_from}"
    if run.encoding != wanted.encoding:
        return f"its features differ: {run.encoding.difference(wanted.encoding)}"
    if run.all_training_data != wanted.all_training_data:
        return "its photos, captions or splits differ"
    if run.decoder_code not in (None, wanted.decoder_code):
        return f"the code of {run.settings.decoder} has changed since it was trained"
    return None


def _source_folder(run: Run) -> Path | None:
    return None if run.init_from is None else Path(run.init_from).resolve()


def _with_its_architecture(settings: Settings) -> Settings:
    """A subclass of the Transformer trains as that does: without the LSTM's penalty."""
    if issubclass(import_decoder(settings.decoder), TransformerDecoder):
        return dataclasses.replace(settings, architecture="transformer")
    if settings.architecture == "transformer":
        raise SatError(
            f"architecture does not apply to {settings.decoder}, which is no subclass of "
            "TransformerDecoder. Leave it out."
        )
    return settings


def _inherited(source: Settings, given: dict[str, Any]) -> dict[str, Any]:
    taken = {name: getattr(source, name) for name in _TEXT}
    if source.tokenizer == "chars":
        taken["tokenizer"] = "chars"
    if given.get("architecture", source.architecture) == source.architecture:
        taken |= {name: getattr(source, name) for name in _SHAPE}
    if given.get("decoder"):  # whose class decides the architecture
        taken.pop("architecture", None)
        given = given | {
            "decoder_options": source.decoder_options | given.get("decoder_options", {})
        }
    return taken | given


def _places(cache: Cache, folder: Path) -> list[str]:
    if cache.path.drive != folder.resolve().drive:
        return [cache.path.as_posix()]
    return [Path(os.path.relpath(cache.path, folder.resolve())).as_posix(), cache.path.as_posix()]
