"""Reading a file of predicted captions, and matching each prediction to its example."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import read_rows
from show_attend_tell.data.formats.cells import to_example
from show_attend_tell.data.formats.columns import (
    ColumnRequest,
    column_name,
    find_columns,
    is_image_column,
    is_prediction_column,
)
from show_attend_tell.data.formats.other_columns import finish_columns
from show_attend_tell.data.formats.rows import id_number, row_error
from show_attend_tell.data.names import ExampleIndex
from show_attend_tell.data.split_names import split_from_folders
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few, note, shell_command

Matches = list[list[Example]]  # for each prediction, the examples that it may refer to

_ROW_NUMBER = re.compile(r"0|[1-9]\d{0,5}")
# Columns whose names show that they hold something other than a model's captions.
_NOT_PREDICTIONS = re.compile(
    r"^(ref|gt|ground|true)|prompt|question|instruction|(^|_)(path|file|url|time|date|split|id)s?$"
)


def read_predictions(
    path: Path,
    examples: Sequence[Example],
    source: Path,
    *,
    required: Collection[str] | None = None,
    prediction_column: str | None = None,
    image_column: str | None = None,
) -> dict[str, str]:
    """Read a predictions file, and return a dict that maps example ids to predicted captions.

    `source` is the file that `examples` came from, and is used in messages.

    If `required` lists example ids, each of them needs a prediction, and predictions for unknown
    images are ignored. Otherwise every prediction must be for one of the examples.
    """
    named = () if prediction_column is None else (prediction_column,)
    predictions = _read(path, ColumnRequest("predictions", image_column, named))
    matches = _match(path, [each for _, each in predictions], examples, source, required)
    captions, unknown = {}, []
    for (where, prediction), found in zip(predictions, matches, strict=True):
        if not found:
            unknown.append(prediction.id)
        elif len(found) > 1:
            choices = first_few(example.id for example in found)
            raise row_error(
                path,
                where,
                f"{prediction.id} could be {choices}. Give its path, including the folder, to say "
                "which image is meant.",
            )
        elif found[0].id in captions:
            problem = f"{found[0].id} has a second prediction. Keep one for each example."
            raise row_error(path, where, problem)
        else:
            captions[found[0].id] = prediction.captions[0]
    if required is None and unknown:
        raise SatError(
            f"{source} has no captions for {first_few(unknown)}. "
            f"In {path}, name each image by its path or by its id in the references."
        )
    if missing := [name for name in required or () if name not in captions]:
        raise SatError(
            f"{path} has no caption for {len(missing):,} of the {len(required or ()):,} images to "
            f"score: {first_few(missing)}. Check --split, and name each image by its path."
        )
    return captions


def _read(path: Path, request: ColumnRequest) -> list[tuple[str, Example]]:
    """Return each prediction as an example with one caption, and its position in the file."""
    predictions, used = [], set()
    for row in read_rows(path, request):
        try:
            columns = find_columns(row.names, request, row.known_layout)
            prediction, _ = to_example(row, columns, request)
            if (count := len(prediction.captions)) != 1:
                raise ValueError(
                    f"there are {count} predictions for this image. Give exactly one predicted "
                    "caption, as text."
                )
        except (ValueError, RecursionError) as error:
            raise row_error(path, row.where, error) from None
        predictions.append((row.where, prediction))
        used.add(row.names[columns.captions[0]].strip())
    if not predictions:
        raise SatError(f"{path} has no predictions. Check that it is the right file.")
    if not request.captions and not all(map(is_prediction_column, used)):
        _refuse_other_text(path, [each for _, each in predictions], min(used))
    return predictions


def _refuse_other_text(path: Path, predictions: list[Example], used: str) -> None:
    """Raise an error if the predictions file has a second column that looks like captions.

    Either column could hold the references instead of the predictions, so the user must choose.
    """

    def mostly_sentences(texts: Sequence[str]) -> bool:
        return 2 * sum(" " in text or not text.isascii() for text in texts) > len(texts)

    finish_columns(predictions)
    single_words = not mostly_sentences([each.captions[0] for each in predictions])
    for name in predictions[0].columns:
        if _NOT_PREDICTIONS.search(column_name(name)) or is_image_column(name, ColumnRequest()):
            continue
        values = [each.columns[name] for each in predictions]
        items = [item for v in values for item in (v if isinstance(v, list) else [v])]
        texts = [item for item in items if isinstance(item, str) and any(map(str.isalpha, item))]
        if texts and (single_words or mostly_sentences(texts)):
            raise SatError(
                f"{path}: the columns {used!r} and {name!r} could each be the prediction. "
                f"Choose one, for example with --prediction-column {shell_command(name)}."
            )


def _match(
    path: Path,
    predictions: Sequence[Example],
    examples: Sequence[Example],
    source: Path,
    required: Collection[str] | None,
) -> Matches:
    """Find the examples that each prediction refers to.

    One method is used for the whole file: the image's name, its `image_id`, or the `imgid` field of
    Karpathy's JSON files.
    """
    index = ExampleIndex(examples)
    by_name = [index.matches(each.id) for each in predictions]
    by_id = [index.matches(each.source_id or each.id) for each in predictions]
    usual = max(by_name, by_id, key=lambda matches: sum(map(bool, matches)))
    numbers = [id_number(each.id) for each in predictions]
    imgids = {id_number(example.columns.get("imgid")): [example] for example in examples}
    imgids.pop(None, None)
    by_imgid = [imgids.get(number, []) for number in numbers]
    if required is not None and not imgids:
        _refuse_row_numbers(path, predictions, usual, examples, source, required)
    if not any(by_imgid) or by_imgid == usual:
        return usual

    # The predictions identify images by numbers that are ambiguous: 1 could mean the file 1.tif, or
    # the image whose `imgid` is 1. Choose the reading that covers the examples better.
    def fit(matches: Matches) -> tuple[bool, bool]:
        ids = {example.id for found in matches for example in found}
        is_complete = all(matches) if required is None else ids.issuperset(required)
        return is_complete, is_complete and covers_whole_splits(ids, examples)

    if fit(by_imgid) > fit(usual):
        note(
            f"Matching the numbers in {path} to the imgid of the images in {source} (their index "
            "in Karpathy's format), not to their file names."
        )
        return by_imgid
    has_ids = any(example.coco_id is not None for example in examples)
    if fit(by_imgid) == fit(usual) and fit(usual)[0] and not has_ids:
        raise SatError(
            f"The numbers in {path} could be the imgid of the images in {source}, or the numbers "
            "in their file names. Name each image by its file name instead."
        )
    return usual


def _refuse_row_numbers(
    path: Path,
    predictions: Sequence[Example],
    matches: Matches,
    examples: Sequence[Example],
    source: Path,
    required: Collection[str],
) -> None:
    """Raise an error if the predictions seem to identify images by row number.

    This is suspected when the numbers match numeric file names only in part. A feature cache may
    not store the row number (`imgid`) of its images. If 1.tif is row 0, then matching by file name
    would score every caption against the wrong image.
    """
    ids = {example.id for found in matches for example in found}
    by_file_name = any(
        example.id != prediction.id and not example.source_id and example.coco_id is None
        for prediction, found in zip(predictions, matches, strict=True)
        for example in found
    )
    if not (by_file_name and all(_ROW_NUMBER.fullmatch(each.id) for each in predictions)):
        return
    if not (all(matches) and (ids == set(required) or covers_whole_splits(ids, examples))):
        raise SatError(
            f"The numbers in {path} fit the file names in {source} only in part, so they may be "
            "row numbers, such as Karpathy's imgid. Name each image by its file name instead."
        )


def covers_whole_splits(ids: Collection[str], examples: Sequence[Example]) -> bool:
    """Return whether `ids` has either all or none of the captioned examples of each split."""
    counts = Counter(
        (example.split or split_from_folders(example.images[0].name), example.id in ids)
        for example in examples
        if example.captions
    )
    return not any(counts[split, False] for split, is_listed in counts if is_listed)
