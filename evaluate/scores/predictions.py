"""Scoring any system's captions, from files."""

import hashlib
import json
import posixpath
from pathlib import Path

from show_attend_tell.data.captions import read_captions
from show_attend_tell.data.json_captions import id_text, json_objects, json_values
from show_attend_tell.data.records import Record, RecordBook, photo_name
from show_attend_tell.evaluate.scores.scoring import Scores, measure
from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note, some
from show_attend_tell.shared.settings import TOKENIZERS
from show_attend_tell.shared.text_file import read_text


def score_captions(
    predictions: StrPath, references: StrPath, *, tokenizer: str = "words"
) -> Scores:
    """Score a JSON list of {image_id, caption} against any caption file, as `sat-score` does."""
    if tokenizer not in TOKENIZERS:
        raise SatError(f"tokenizer must be one of {', '.join(TOKENIZERS)}, not {tokenizer!r}.")
    records = read_captions(Path(references))
    predicted = _read_predictions(Path(predictions), records, Path(references))
    if len(predicted) < len(records):
        note(f"Scoring the {len(predicted):,} images with a prediction, of {len(records):,}.")
    scored = [record for record in records if record.image in predicted]
    ours, theirs = [predicted[each.image] for each in scored], [each.captions for each in scored]
    digest = hashlib.sha256(json.dumps(sorted(theirs)).encode()).hexdigest()
    return measure(ours, theirs, tokenizer).scores({"references": digest[:8]})


def _read_predictions(path: Path, records: list[Record], references: Path) -> dict[str, str]:
    """Each predicted caption, under the name that the references give its photo."""
    by_file_name: dict[str, list[str]] = {}
    for record in records:
        by_file_name.setdefault(posixpath.basename(record.image), []).append(record.image)
    exact = {record.image: record.image for record in records}
    exact |= {str(record.coco_id): record.image for record in records if record.coco_id is not None}

    book, predicted, unknown = RecordBook(path), {}, []
    for where, row in json_objects(path, list(json_values(path, read_text(path)))):
        written = next((row[key] for key in ("image_id", "image", "file_name") if key in row), None)
        if written is None or not isinstance(row.get("caption"), str):
            raise book.error(where, "a prediction needs an image_id, and a caption as text.")
        name = photo_name(id_text(written))
        matches = (
            [exact[name]]
            if name in exact
            else [
                image
                for image in by_file_name.get(posixpath.basename(name), [])
                if f"/{name}".endswith(f"/{image}") or image.endswith(f"/{name}")
            ]
        )
        if len(matches) > 1:
            raise book.error(where, f"{name} could be {some(matches)}. Give its path.")
        if not matches:
            unknown.append(name)
        elif matches[0] in predicted:
            raise book.error(where, f"{name} has a second prediction. Keep one for each image.")
        else:
            predicted[matches[0]] = book.checked_text(where, row["caption"])
    if unknown:
        raise SatError(
            f"{references} has no captions for {some(unknown)}. "
            "Each image_id must be a reference's COCO id or its photo's path."
        )
    if not predicted:
        raise SatError(f"{path} holds no predictions.")
    return predicted
