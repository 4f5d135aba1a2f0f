"""A split's images and captions as the data that `web/gallery.js` searches."""

import json
from typing import Any

from PIL import Image

from show_attend_tell.data.image_files import load_cached_image
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.wording import FUNCTION_WORDS, caption_faults
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES
from show_attend_tell.evaluate.views.page import drawable_caption, thumbnail
from show_attend_tell.extract.resizing import seen_box
from show_attend_tell.shared.messages import note, progress
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.search.evidence import find_evidence
from show_attend_tell.shared.text.words import tokenize

_BYTES_PER_IMAGE = 19_500  # with its captions and maps: 1,000 and the page stay under 20 MB
_LEAST_THUMBNAIL_BYTES = 4000
_SIDE, _SIDE_OF_FEW = 360, 500
_BATCH = 64


def gallery_of(results: list[Evaluation], names: list[str], chosen: list[int]) -> dict[str, Any]:
    """`results` are of one split, and `chosen` are places in it."""
    if len(chosen) < (total := len(results[0].rows)):
        note(
            f"The report holds {len(chosen):,} of the {total:,} images. "
            f"--report-photos {total} puts all in."
        )
    for result in results:
        find_evidence_of(result, chosen)
    photos = [_described(results, place) for place in chosen]
    room = _BYTES_PER_IMAGE * max(len(photos), DEFAULT_REPORT_IMAGES) - len(json.dumps(photos))
    most_bytes = max(room // len(photos), _LEAST_THUMBNAIL_BYTES)
    side = _SIDE if most_bytes < 2 * _BYTES_PER_IMAGE else _SIDE_OF_FEW

    with progress("Writing the report", len(photos), "photos") as bar:
        for photo in sorted(photos, key=lambda photo: photo["place"]):  # as Parquet is best read
            found = (_image_at(photo["place"], result) for result in results)
            image = next(filter(None, found), None)
            photo["picture"] = image and thumbnail(image, side, most_bytes)
            bar.update()
    if absent := sum(photo["picture"] is None for photo in photos):
        note(f"The report shows blanks for images that are missing or have changed: {absent}.")
    return {"runs": names, "photos": photos, "absent": absent}


def find_evidence_of(result: Evaluation, places: list[int]) -> None:
    """Give the captions at these places their `evidence`, from the cache's grids."""
    captions = {result.rows[place]: result.captions[place] for place in places}
    traces = {row: c.trace for row, c in captions.items() if c.trace and c.attention is not None}
    rows = sorted(traces)
    with progress("Finding evidence", len(rows), "photos") as bar:
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            find_evidence([traces[row] for row in batch], Inputs.read(result.cache, batch))
            bar.update(len(batch))


def _image_at(place: int, result: Evaluation) -> Image.Image | None:
    return load_cached_image(
        result.cache.contents.source, result.cache.examples[result.rows[place]]
    )


def _described(results: list[Evaluation], place: int) -> dict[str, Any]:
    example = results[0].cache.examples[results[0].rows[place]]
    size = example.images[0].width or 1, example.images[0].height or 1
    captions = []
    for result in results:
        caption, encoding = result.captions[place], result.cache.encoding
        tokenizer = result.runs[0].settings.tokenizer
        expected = FUNCTION_WORDS.union(" ", *(tokenize(r, tokenizer) for r in example.captions))
        # As the evaluation's own figures count them.
        english = result.scores["wording"]["dangling"] is not None
        ((repeats, dangles),) = caption_faults([caption.text], tokenizer, english)
        captions.append(
            drawable_caption(caption, size, seen_box(size, encoding))
            | {
                "cider": round(100 * result.statistics.cider[place], 1),
                "repeats": repeats,
                "dangles": dangles,
                "novel": [i for i, word in enumerate(caption.words) if word not in expected],
            }
        )
    return {
        "name": example.id,
        "place": place,
        "size": size,
        "references": example.captions,
        "captions": captions,
    }
