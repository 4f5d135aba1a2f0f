"""Which of the evaluations that run folders keep may stand for a new one."""

from show_attend_tell.evaluate.saved import Evaluation, saved_evaluations
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.words import TOKENIZER_VERSION


def of_own_weights(run: Run, split: str) -> list[Evaluation]:
    """Those of the run alone, as it is now. The newest first."""
    alone = [run.weights_digest()]
    return [each for each in saved_evaluations(run.folder, split) if each.weights == alone]


def usual_decoding(kept: list[list[Evaluation]]) -> Decoding:
    """That of the newest search which all runs keep, else which any does."""
    known = [each.decoding for own in kept for each in own if not each.decoding.sample]
    common = [d for d in known if all(any(e.decoding == d for e in own) for own in kept)]
    return [*common, *known, Decoding()][0]


def of_own_data(run: Run, split: str, kept: list[Evaluation]) -> Evaluation | None:
    """The newest that came from the photos and references which the run's cache holds now."""
    if not kept:
        return None
    try:
        path = run.features_path()
    except SatError:
        if len({each.data for each in kept}) > 1:
            raise SatError(
                f"{run.folder} keeps scores on several sets of photos, and its cache is gone. "
                "Name the one to compare on with --features."
            ) from None
        note(f"The cache of {run.folder} is gone, so its kept scores cannot be checked against it.")
        return kept[0]
    cache = Cache(path)
    rows = cache.rows(split)
    if not all(text.isascii() for row in rows for text in cache.entries[row].captions):
        # Beyond ASCII, an earlier release counted other tokens.
        kept = [each for each in kept if each.statistics.tokenizer_version == TOKENIZER_VERSION]
    data = cache.fingerprint(rows)
    return next((each for each in kept if each.data == data), None)
