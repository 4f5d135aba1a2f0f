"""Writes the model card, in the format of the Hugging Face hub."""

from pathlib import Path
from typing import Any

import jinja2

from show_attend_tell.evaluate.saved import saved_evaluations
from show_attend_tell.evaluate.scores.scoring import METRICS
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import BEST, CARD, earlier_stages
from show_attend_tell.shared.store.untrusted import public_source

_ONNX_HEADING = "\n## Without torch\n"


def model_card(source: Run, shared: Run, onnx: bool) -> str:
    """Return the text of the model card.

    If the source run is itself an export, its card is reused, as it may contain terms of use.
    """
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    if source.exported and (source.folder / CARD).exists():
        card = _without_onnx((source.folder / CARD).read_text(encoding="utf-8", errors="replace"))
    else:
        first_stage = next(map(Run.open, earlier_stages(source.folder)), source)
        card = templates.get_template("card.md").render(
            run=shared,
            custom_weights=source.encoding.weights_file is not None,
            megabytes=(shared.folder / BEST).stat().st_size / 1e6,
            fine_tuned=source.init_from is not None,
            shipped_source=public_source(first_stage.init_from),
            data=_data(source),
            scores=_cached_scores(source),
            metrics=METRICS,
        )
    return card + _ONNX_HEADING + templates.get_template("onnx.md").render() if onnx else card


def _without_onnx(card: str) -> str:
    before, _, section = card.partition(_ONNX_HEADING)
    _, heading, after = section.partition("\n## ")
    return before + heading + after


def _data(run: Run) -> list[tuple[str, int, int]]:
    """Return (data set name, examples, captions) for each feature cache that the run trained on.

    Return an empty list if any of the caches is missing or has changed since training.
    """
    try:
        caches = [Cache(path) for path in run.features_paths()]
        if [run.training_data(cache) for cache in caches] != run.all_training_data:
            return []
    except SatError:
        return []
    data = []
    for cache in caches:
        rows = run.training_rows(cache)
        captions = sum(len(cache.examples[row].captions) for row in rows)
        data.append((cache.contents.source.dataset, len(rows), captions))
    return data


def _cached_scores(run: Run) -> list[dict[str, Any]]:
    """Return the newest saved scores of the run's weights, per image set and decoding setting."""
    weights, newest = [run.weights_digest()], {}
    for split in ("test", "val"):
        for each in saved_evaluations(run.folder, split):
            decoding = each.decoding.name_for(run.settings)
            if each.weights == weights and (each.data, decoding) not in newest:
                data = each.scores["signature"].partition("|")[0].removeprefix("data:")
                described = {"data": data, "split": split, "decoding": decoding}
                newest[each.data, decoding] = each.scores | described
    return list(newest.values())
