"""Scoring any system's captions, from files."""

import hashlib
import json
from pathlib import Path

from show_attend_tell.data.formats.captions import read_rows
from show_attend_tell.data.formats.columns import Wanted
from show_attend_tell.data.formats.other_columns import type_columns
from show_attend_tell.data.predictions import read_predictions
from show_attend_tell.data.records import RecordBook
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.metrics import Metrics, further_metrics
from show_attend_tell.evaluate.scores.scoring import Scores, measure_with, prepared
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import TOKENIZERS
from show_attend_tell.shared.text.words import choose_tokenizer


def score_captions(
    predictions: StrPath,
    references: StrPath,
    *,
    tokenizer: str | None = None,
    by: str | None = None,
    metric: Metrics = (),
    images: StrPath | None = None,
) -> Scores:
    """Score a file with one caption for each image against any caption file, as `sat-score` does.

    Without a `tokenizer`, text that has no spaces is scored by characters, and the rest by words.
    """
    further = further_metrics(metric)
    if tokenizer not in (None, *TOKENIZERS):
        raise SatError(f"tokenizer must be one of {', '.join(TOKENIZERS)}, not {tokenizer!r}.")
    book = RecordBook(Path(references), read_rows(Path(references), Wanted.CAPTIONS))
    records = book.records()
    type_columns([record.columns for record in records])
    predicted = read_predictions(Path(predictions), records + book.disowned(), book.path)
    scored = [record for record in records if record.image in predicted]
    if not scored:
        raise SatError(f"{references} has only flagged captions for the images in {predictions}.")
    if len(scored) < len(records):
        note(f"Scoring the {len(scored):,} images with a prediction, of {len(records):,}.")
    photos = ScoredImages.in_folder(optional_path(images), scored)
    groups = None if by is None else photos.groups(by)
    ours, theirs = [predicted[each.image] for each in scored], [each.captions for each in scored]
    if empty := ours.count(""):
        note(f"{empty:,} of the {len(ours):,} predictions are empty, and match nothing.")
    if tokenizer is None:
        # A segmenter may have cut the words of one side only.
        tokenizer = choose_tokenizer(text for own in theirs for text in own)
        tokenizer = choose_tokenizer(ours) if tokenizer == "words" else tokenizer
    digest = hashlib.sha256(json.dumps(sorted(theirs)).encode()).hexdigest()
    captioned = prepared(ours, theirs, tokenizer, photos)
    statistics = measure_with(further, captioned)
    return statistics.scores({"references": digest[:8]}, groups)
