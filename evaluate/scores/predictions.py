"""Scoring any system's captions, from files."""

import hashlib
import json
from pathlib import Path

from show_attend_tell.data.formats.captions import read_rows
from show_attend_tell.data.formats.columns import Wanted
from show_attend_tell.data.records import RecordBook, checked_text
from show_attend_tell.data.rows import Row, row_error
from show_attend_tell.evaluate.scores.matching import References
from show_attend_tell.evaluate.scores.scoring import Scores, measure
from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note, some
from show_attend_tell.shared.settings import TOKENIZERS
from show_attend_tell.shared.text.words import choose_tokenizer


def score_captions(
    predictions: StrPath, references: StrPath, *, tokenizer: str | None = None
) -> Scores:
    """Score a file with one caption for each image against any caption file, as `sat-score` does.

    Without a `tokenizer`, text that has no spaces is scored by characters, and the rest by words.
    """
    if tokenizer not in (None, *TOKENIZERS):
        raise SatError(f"tokenizer must be one of {', '.join(TOKENIZERS)}, not {tokenizer!r}.")
    book = RecordBook(Path(references), read_rows(Path(references), Wanted.CAPTIONS))
    records = book.records()
    predicted = _read_predictions(
        Path(predictions), References(records + book.disowned()), book.path
    )
    scored = [record for record in records if record.image in predicted]
    if not scored:
        raise SatError(f"{references} has only flagged captions for the images in {predictions}.")
    if len(scored) < len(records):
        note(f"Scoring the {len(scored):,} images with a prediction, of {len(records):,}.")
    ours, theirs = [predicted[each.image] for each in scored], [each.captions for each in scored]
    if empty := ours.count(""):
        note(f"{empty:,} of the {len(ours):,} predictions are empty, and match nothing.")
    if tokenizer is None:
        # A segmenter may have cut the words of one side only.
        tokenizer = choose_tokenizer(text for own in theirs for text in own)
        tokenizer = choose_tokenizer(ours) if tokenizer == "words" else tokenizer
    digest = hashlib.sha256(json.dumps(sorted(theirs)).encode()).hexdigest()
    return measure(ours, theirs, tokenizer).scores({"references": digest[:8]})


def _read_predictions(path: Path, references: References, source: Path) -> dict[str, str]:
    """Each predicted caption, under the name that the references give its photo."""
    rows = list(read_rows(path, Wanted.PREDICTIONS))
    if not rows:
        raise SatError(f"{path} holds no predictions.")
    captions = [_caption(path, row) for row in rows]
    # By id or, where the references do not know the ids, by file name.
    names, files = (
        [row.image_id or str(row.image) for row in rows],
        [str(row.image) for row in rows],
    )
    unknown = [name for name in names if not references.matches(name)]
    if unknown and not all(map(references.matches, files)):
        raise SatError(
            f"{source} has no captions for {some(unknown)}. "
            "Each image_id must be a reference's id or its photo's path."
        )
    predicted = {}
    for row, name, caption in zip(rows, files if unknown else names, captions, strict=True):
        matches = [record.image for record in references.matches(name)]
        if len(matches) > 1:
            raise row_error(path, row.where, f"{name} could be {some(matches)}. Give its path.")
        if matches[0] in predicted:
            problem = f"{name} has a second prediction. Keep one for each image."
            raise row_error(path, row.where, problem)
        predicted[matches[0]] = caption
    return predicted


def _caption(path: Path, row: Row) -> str:
    try:
        if len(row.captions) > 1:
            raise ValueError(f"there are {len(row.captions)} predictions. Keep one for each image.")
        if not (row.image and row.captions and isinstance(row.captions[0], str)):
            raise ValueError("a prediction needs an image_id, and a caption as text.")
        return checked_text(row.captions[0])
    except ValueError as error:
        raise row_error(path, row.where, error) from None
