"""Scoring any system's captions, from files."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import read_examples
from show_attend_tell.data.formats.columns import ColumnRequest
from show_attend_tell.data.formats.other_columns import finish_columns
from show_attend_tell.data.predictions import read_predictions
from show_attend_tell.data.table import captioned
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.metrics import Metrics, load_metrics
from show_attend_tell.evaluate.scores.scoring import Scorer, Scores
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
    image_column: str | None = None,
    caption_column: str | Sequence[str] | None = None,
    split_column: str | None = None,
    prediction_column: str | None = None,
) -> Scores:
    """Score a file with one caption for each image against any caption file, as `sat-score` does.

    Without a `tokenizer`, text that has no spaces is scored by characters, and the rest by words.
    """
    further = load_metrics(metric)
    if tokenizer not in (None, *TOKENIZERS):
        raise SatError(f"tokenizer must be one of {', '.join(TOKENIZERS)}, not {tokenizer!r}.")
    source = Path(references)
    request = ColumnRequest.from_flags(image_column, caption_column, split_column)
    examples = read_examples(source, request)
    usable = captioned(examples)
    finish_columns(usable)
    predicted = read_predictions(
        Path(predictions),
        examples,
        source,
        prediction_column=prediction_column,
        image_column=image_column,
    )
    scored = [example for example in usable if example.id in predicted]
    if not scored:
        raise SatError(f"{references} has no usable captions for the images in {predictions}.")
    if len(scored) < len(usable):
        note(f"Scoring the {len(scored):,} images with a prediction, of {len(usable):,}.")
    photos = ScoredImages.in_folder(optional_path(images), scored)
    groups = None if by is None else photos.groups(by)
    ours, theirs = [predicted[each.id] for each in scored], [list(each.captions) for each in scored]
    if empty := ours.count(""):
        note(f"{empty:,} of the {len(ours):,} predictions are empty, and match nothing.")
    if tokenizer is None:
        # A segmenter may have cut the words of one side only.
        tokenizer = choose_tokenizer(text for own in theirs for text in own)
        tokenizer = choose_tokenizer(ours) if tokenizer == "words" else tokenizer
    digest = hashlib.sha256(json.dumps(sorted(theirs)).encode()).hexdigest()
    statistics = Scorer(theirs, tokenizer, photos, further).statistics(ours)
    return statistics.scores({"references": digest[:8]}, groups)
