"""Scoring any system's captions, from files."""

import hashlib
import json
from pathlib import Path

from show_attend_tell.data.formats.captions import read_rows
from show_attend_tell.data.formats.columns import Wanted
from show_attend_tell.data.predictions import read_predictions
from show_attend_tell.data.records import RecordBook
from show_attend_tell.evaluate.scores.scoring import Scores, measure
from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note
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
    predicted = read_predictions(Path(predictions), records + book.disowned(), book.path)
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
