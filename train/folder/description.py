"""Builds a `Run` from settings and data, and compares it with an existing run."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path

from show_attend_tell.shared.model.custom_decoder import (
    code_digest,
    import_decoder,
)
from show_attend_tell.shared.model.lstm import LSTMDecoder
from show_attend_tell.shared.model.transformer import TransformerDecoder
from show_attend_tell.shared.options import check_values
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import CacheUsed, Run, require_trusted
from show_attend_tell.shared.store.run_files import RUNS
from show_attend_tell.shared.text.scoring import resolve_score_as
from show_attend_tell.shared.text.words import choose_tokenizer
from show_attend_tell.train.defaults import Facts
from show_attend_tell.train.folder.vocabulary import learn_text
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.plan import Survey
from show_attend_tell.train.recipe import Values

_SETTINGS_THAT_SELECT_ROWS = {"limit", "restval"}


def survey(opened: Callable[..., Caches]) -> Survey:
    """Return a function that inspects the caches and the decoder, to choose default settings."""

    @functools.cache
    def size_of(features: tuple[Path, ...], rows: Settings) -> tuple[int, int]:
        caches = opened(*features)
        return len(caches.training_rows(rows)), len(caches.training_captions(rows))

    @functools.cache
    def tokenizer_of(features: tuple[Path, ...]) -> str:
        return choose_tokenizer(opened(*features).training_captions(Settings()))

    def facts(features: tuple[Path, ...], asked: Values) -> Facts:
        check_values(Settings, asked)
        rows = Settings(**{name: asked[name] for name in asked.keys() & _SETTINGS_THAT_SELECT_ROWS})
        base = _architecture_of(asked["decoder"]) if asked.get("decoder") else None
        tokenizer = asked.get("tokenizer") or tokenizer_of(features)
        custom_data = any(c.contents.source.dataset == "own" for c in opened(*features).each)
        return Facts(
            *size_of(features, rows), tokenizer, base, custom_data, opened(*features).positions
        )

    return facts


def describe(caches: Caches, settings: Settings, source: Run | None, init_from: Path | None) -> Run:
    """Build the `Run` for these settings and feature caches. It has no folder yet."""
    if source is not None:
        source.require_encoding(caches.encoding, caches.each[0].path)
        require_trusted(source.name, source.settings.decoder, settings.decoder)
    caches.require_separate_splits(settings)
    captions = caches.training_captions(settings)
    if settings.objective == "self-critical" or settings.selected_by in ("bleu4", "cider"):
        resolve_score_as(settings.score_as, captions, settings.tokenizer)
    run = Run(
        folder=RUNS,
        settings=settings,
        encoding=caches.encoding,
        **learn_text(captions, settings, source)._asdict(),
        caches=[],
        init_from=None if init_from is None else init_from.as_posix(),
        source_weights=source.weights_digest() if source else None,
        decoder_code=code_digest(settings.decoder) if settings.decoder else None,
    )
    return with_data(run, caches)


def with_data(run: Run, caches: Caches) -> Run:
    """Return a copy of the run that records these caches' encoder settings and data hashes."""
    used = [CacheUsed([], run.training_data(each), _views_used(run, each)) for each in caches.each]
    return dataclasses.replace(run, encoding=caches.encoding, caches=used)


def _views_used(run: Run, cache: Cache) -> list[str]:
    """Return the names of the cache's augmented views that this run trains on, or has trained on.

    Training skips mirrored and rotated views, but a run from an earlier version may have used them.
    """
    recorded = {name for each in run.caches for name in each.views}
    return [
        name
        for number, name in enumerate(cache.views, 1)
        if number in cache.training_views or name in recorded
    ]


def placed(run: Run, folder: Path, caches: Caches) -> Run:
    """Return a copy of the run with its folder set, and the paths to its feature caches."""
    pairs = zip(run.caches, caches.each, strict=True)
    used = [dataclasses.replace(each, features=_paths_to(cache, folder)) for each, cache in pairs]
    return dataclasses.replace(run, folder=folder, caches=used)


def difference(run: Run, wanted: Run) -> str | None:
    """Describe the first way in which an existing run differs from the wanted one, if any."""
    if problem := other_setting(run.settings, wanted.settings):
        return problem
    if not _same_source(run, wanted):
        if run.init_from == wanted.init_from:
            return f"the weights of {run.init_from} have changed since it started from them"
        return f"its init_from is {run.init_from}, not {wanted.init_from}"
    if difference := run.encoding.difference(wanted.encoding):
        return f"its features differ: {difference}"
    if run.all_training_data != wanted.all_training_data:
        return "its images, captions or splits differ"
    if [each.views for each in run.caches] != [each.views for each in wanted.caches]:
        return "its cache had other --augment views"
    if run.decoder_code not in (None, wanted.decoder_code):
        return f"the code of {run.settings.decoder} has changed since it was trained"
    return None


def other_setting(stored: Settings, wanted: Settings) -> str | None:
    """Describe the first setting that differs between two runs, ignoring unused settings."""
    for name, value in vars(stored).items():
        if value != getattr(wanted, name) and stored.applies(name):
            return f"its {name} is {value}, not {getattr(wanted, name)}"
    return None


def _same_source(run: Run, wanted: Run) -> bool:
    """Return whether both runs start from the same weights.

    Runs from older versions stored no hash of those weights, so their --init-from paths are
    compared instead.
    """
    if run.init_from is None or wanted.init_from is None:
        return run.init_from == wanted.init_from
    if run.source_weights is None:
        return Path(run.init_from).resolve() == Path(wanted.init_from).resolve()
    return run.source_weights == wanted.source_weights


def _architecture_of(decoder: str) -> str | None:
    kind = import_decoder(decoder)
    bases = {"lstm": LSTMDecoder, "transformer": TransformerDecoder}
    return next((name for name, base in bases.items() if issubclass(kind, base)), None)


def _paths_to(cache: Cache, folder: Path) -> list[str]:
    if cache.path.drive != folder.resolve().drive:
        return [cache.path.as_posix()]
    return [Path(os.path.relpath(cache.path, folder.resolve())).as_posix(), cache.path.as_posix()]
