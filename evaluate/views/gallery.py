"""The examples of a split with their captions, as the data that `web/gallery.js` shows."""

import json
from typing import Any

from show_attend_tell.data.image_files import load_cached_image
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.wording import FUNCTION_WORDS, caption_faults
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES
from show_attend_tell.evaluate.views.maps import Backdrop
from show_attend_tell.evaluate.views.page import caption_data, thumbnail
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import note, progress
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.search.evidence import find_evidence
from show_attend_tell.shared.text.scoring import scored_tokens

# The size budget for each example, with its thumbnail, captions and maps. It keeps a report of
# 1,000 examples under 20 MB.
_BYTES_PER_EXAMPLE = 19_500
_MIN_THUMBNAIL_BYTES = 4000
# A thumbnail's longest side in pixels. The larger size is used in reports of few examples.
_THUMBNAIL_SIDE, _LARGE_THUMBNAIL_SIDE = 360, 500
_PANORAMIC = 2.5  # an image with a width-to-height ratio above this gets a double-size thumbnail
_BATCH = 64


def gallery_data(results: list[Evaluation], names: list[str], indices: list[int]) -> dict[str, Any]:
    """Return the report's gallery data: the examples at `indices`, with each model's caption."""
    if len(indices) < (total := len(results[0].rows)):
        note(
            f"The report shows {len(indices):,} of the {total:,} images. "
            f"To show all, add --report-photos {total}."
        )
    decoded = [result for result in results if result.captions]
    for result in decoded:
        compute_evidence(result, indices)
    with_images = [result for result in decoded if not result.cache.encoding.from_arrays]
    # The report's summary also uses caption_faults, so its counts match the gallery's filters.
    unit, english = decoded[0].runs[0].settings.tokenizer, _is_english(decoded[0])
    faults = [caption_faults(result.texts, unit, english) for result in results]
    examples = [
        {
            "name": results[0].examples[index].id,
            "index": index,
            "images": _images(with_images[0].examples[index]) if with_images else [],
            "references": results[0].examples[index].captions,
            "captions": [
                _caption(result, index) | {"repeats": each[index][0], "dangles": each[index][1]}
                for result, each in zip(results, faults, strict=True)
            ],
        }
        for index in indices
    ]
    if missing := _add_thumbnails(examples, with_images):
        note(
            "Some image files were moved or changed after their features were extracted. "
            f"The number of images that the report shows as blanks: {missing}."
        )
    from_arrays = len(with_images) < len(decoded)
    return {"models": names, "examples": examples, "missing": missing, "from_arrays": from_arrays}


def compute_evidence(result: Evaluation, indices: list[int]) -> None:
    """Compute evidence maps (gradient-weighted attention) for the captions at these indices."""
    captions = {result.rows[index]: result.captions[index] for index in indices}
    traces = {row: c.trace for row, c in captions.items() if c.trace and c.attention is not None}
    rows = sorted(traces)
    with progress("Computing evidence maps", len(rows), "images") as bar:
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            find_evidence([traces[row] for row in batch], Inputs.read(result.cache, batch))
            bar.update(len(batch))


def _is_english(result: Evaluation) -> bool:
    return result.scores["wording"]["dangling"] is not None


def _images(example: Example) -> list[dict[str, Any]]:
    return [{"name": each.name, "size": (each.width, each.height)} for each in example.images]


def _caption(result: Evaluation, index: int) -> dict[str, Any]:
    """Return one caption with its CIDEr and, if a run generated it, its words and maps."""
    entry = {"text": result.texts[index], "cider": round(100 * result.statistics.cider[index], 1)}
    if not result.captions:
        return entry
    caption, example = result.captions[index], result.examples[index]
    encoding, unit = result.cache.encoding, result.runs[0].settings.tokenizer
    known = FUNCTION_WORDS.union(*(scored_tokens(text, unit) for text in example.captions))
    words = enumerate(caption.words)
    entry["novel"] = [at for at, word in words if not known.issuperset(scored_tokens(word, unit))]
    if encoding.from_arrays:
        return (
            entry
            | caption_data(caption, [], encoding)
            | {"blank": Backdrop.blank(caption).image.size}
        )
    return entry | caption_data(caption, [each["size"] for each in _images(example)], encoding)


def _add_thumbnails(examples: list[dict[str, Any]], results: list[Evaluation]) -> int:
    """Add a thumbnail to each image's entry, small enough to keep the report within its budget.

    Return the number of images that could not be found.
    """
    if not (count := sum(len(example["images"]) for example in examples)):
        return 0
    budget = _BYTES_PER_EXAMPLE * max(len(examples), DEFAULT_REPORT_IMAGES)
    max_bytes = max((budget - len(json.dumps(examples))) // count, _MIN_THUMBNAIL_BYTES)
    side = _THUMBNAIL_SIDE if max_bytes < 2 * _BYTES_PER_EXAMPLE else _LARGE_THUMBNAIL_SIDE
    missing = 0
    with progress("Writing the report", count, "images") as bar:
        # Load the images in their original order, so that a Parquet file is read in one pass.
        for example in sorted(examples, key=lambda example: example["index"]):
            sources = [(r.cache.contents.source, r.examples[example["index"]]) for r in results]
            for position, entry in enumerate(example["images"]):
                found = (load_cached_image(*source, position) for source in sources)
                if image := next(filter(None, found), None):
                    factor = 2 if image.width > _PANORAMIC * image.height else 1
                    entry["picture"] = thumbnail(image, factor * side, max_bytes)
                missing += image is None
                bar.update()
    return missing
