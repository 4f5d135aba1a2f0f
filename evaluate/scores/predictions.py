"""Scoring a file of predicted captions against a file of references."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import read_examples
from show_attend_tell.data.formats.columns import ColumnRequest
from show_attend_tell.data.formats.lines import has_only_captions, pair_lines
from show_attend_tell.data.formats.other_columns import finish_columns
from show_attend_tell.data.merging import captioned
from show_attend_tell.data.predictions import covers_whole_splits, read_predictions
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.metrics import Metrics, load_metrics
from show_attend_tell.evaluate.scores.scoring import Scorer, Scores
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.settings import TOKENIZERS
from show_attend_tell.shared.text.words import choose_tokenizer


def score_captions(
    predictions: StrPath,
    references: StrPath,
    *,
    tokenizer: str | None = None,
    by: str | None = None,
    metric: Metrics = (),
    score_as: str | None = None,
    meteor: bool = True,
    images: StrPath | None = None,
    partial: bool = False,
    image_column: str | None = None,
    caption_column: str | Sequence[str] | None = None,
    split_column: str | None = None,
    prediction_column: str | None = None,
) -> Scores:
    """Score a file with one caption for each example against any caption file.

    The arguments are `sat-score`'s flags. The predictions must cover all the references, or whole
    splits of them, unless `partial` is true. Without a `tokenizer`, text that has no spaces is
    scored by characters, and other text by words.
    """
    if tokenizer not in (None, *TOKENIZERS):
        raise SatError(f"tokenizer must be one of {', '.join(TOKENIZERS)}, not {tokenizer!r}.")
    if (folder := optional_path(images)) and not folder.is_dir():
        raise SatError(f"There is no folder at {folder}. Check --images.")
    request = ColumnRequest.from_flags(image_column, caption_column, split_column)
    examples, predicted = _read(Path(predictions), Path(references), request, prediction_column)
    dropped_columns = finish_columns(examples)
    scored = [example for example in examples if example.id in predicted]
    if not scored:
        raise SatError(
            f"{references} has no usable captions for the images in {predictions}. "
            "Check that the two files belong together."
        )
    if not (partial or covers_whole_splits(predicted, examples)):
        splits = {example.split for example in scored}
        missing = (e.id for e in examples if e.id not in predicted and e.split in splits)
        raise SatError(
            f"{predictions} covers only {len(scored):,} of the {len(examples):,} images in "
            f"{references}. It must cover them all, or all of one split, such as test. "
            f"It lacks {first_few(missing)}. "
            "Add the missing predictions, or add --partial to score only these images."
        )
    if len(scored) < len(examples):
        note(f"Scoring the {len(scored):,} images with a prediction, of {len(examples):,}.")
    scored_images = ScoredImages.in_folder(folder, scored, dropped_columns)
    groups = None if by is None else scored_images.groups(by)
    captions = [predicted[example.id] for example in scored]
    reference_lists = [list(example.captions) for example in scored]
    if empty := captions.count(""):
        note(f"{empty:,} of the {len(captions):,} predictions are empty, and match nothing.")
    if tokenizer is None:
        # Score by characters if either the references or the predictions have no spaces. A word
        # segmenter may have added spaces to only one of the two.
        tokenizer = choose_tokenizer(text for texts in reference_lists for text in texts)
        tokenizer = choose_tokenizer(captions) if tokenizer == "words" else tokenizer
    metrics, score_as = load_metrics(metric), score_as or "auto"
    scorer = Scorer(
        reference_lists, tokenizer, scored_images, metrics, score_as=score_as, meteor=meteor
    )
    digest = hashlib.sha256(json.dumps(sorted(reference_lists)).encode()).hexdigest()
    return scorer.statistics(captions).scores({"references": digest[:8]}, groups)


def _read(
    predictions: Path, references: Path, request: ColumnRequest, prediction_column: str | None
) -> tuple[list[Example], dict[str, str]]:
    """Return the examples that have references, and the predictions by example id."""
    names_no_column = request == ColumnRequest() and prediction_column is None
    if names_no_column and has_only_captions(predictions):
        if not has_only_captions(references):
            raise SatError(
                f"{predictions} does not say which image each caption is for. Give it the columns "
                "image and caption, or give references that are also one caption on each line."
            )
        return pair_lines(predictions, references)
    examples = read_examples(references, request)
    predicted = read_predictions(
        predictions,
        examples,
        references,
        prediction_column=prediction_column,
        image_column=request.image,
    )
    return captioned(examples), predicted
