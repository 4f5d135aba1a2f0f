"""A file with one predicted caption for each photo, matched to the photos that it speaks of."""

from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import read_rows
from show_attend_tell.data.formats.columns import Wanted
from show_attend_tell.data.names import PhotoIndex
from show_attend_tell.data.records import Record, Row, checked_text, row_error
from show_attend_tell.shared.messages import SatError, some


def read_predictions(
    path: Path, photos: Sequence[Record], source: Path, others_allowed: bool = False
) -> dict[str, str]:
    """Each predicted caption, under the name that `photos`, from `source`, give its photo."""
    references = PhotoIndex(photos)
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
    by_file = sum(not references.matches(file) for file in files) < len(unknown)
    if unknown and not others_allowed and not all(map(references.matches, files)):
        raise SatError(
            f"{source} has no captions for {some(unknown)}. "
            "Each image_id must be a reference's id or its photo's path."
        )
    predicted = {}
    for row, name, caption in zip(rows, files if by_file else names, captions, strict=True):
        matches = [record.image for record in references.matches(name)]
        if len(matches) > 1:
            raise row_error(path, row.where, f"{name} could be {some(matches)}. Give its path.")
        if not matches:
            continue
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
