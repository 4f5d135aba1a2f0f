"""A file with one predicted caption for each image, matched to the images that it speaks of."""

from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.data.formats.captions import read_rows
from show_attend_tell.data.formats.columns import Wanted, column_name, may_be_a_prediction
from show_attend_tell.data.names import ImageIndex
from show_attend_tell.data.records import Record, Row, checked_text, coco_id, row_error
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.text.words import letters_of

Matches = list[list[Record]]  # for each row, the images that it may mean


def read_predictions(
    path: Path, photos: Sequence[Record], source: Path, others_allowed: bool = False
) -> dict[str, str]:
    """Each predicted caption, under the name that `photos`, from `source`, give its image.

    With `others_allowed`, predictions for other images are passed over.
    """
    rows = list(read_rows(path, Wanted.PREDICTIONS))
    if not rows:
        raise SatError(f"{path} holds no predictions.")
    names = [row.image_id or str(row.image) for row in rows]
    for row in rows:
        _caption(path, row)
    matches = _matches(path, rows, names, photos, source)
    unknown = [name for name, own in zip(names, matches, strict=True) if not own]
    if unknown and not others_allowed:
        raise SatError(
            f"{source} has no captions for {first_few(unknown)}. "
            "Each image_id must be a reference's id or its image's path."
        )
    predicted = {}
    for row, name, own in zip(_not_the_truth(path, rows, matches), names, matches, strict=True):
        if len(own) > 1:
            paths = first_few(photo.image for photo in own)
            raise row_error(path, row.where, f"{name} could be {paths}. Give its path.")
        if own and own[0].image in predicted:
            problem = f"{name} has a second prediction. Keep one for each image."
            raise row_error(path, row.where, problem)
        if own:
            predicted[own[0].image] = _caption(path, row)
    return predicted


def _matches(
    path: Path, rows: list[Row], names: list[str], photos: Sequence[Record], source: Path
) -> Matches:
    """By id, by file name or by Karpathy's `imgid`: the one way that finds the most images."""
    index = ImageIndex(photos)
    matches = [index.matches(name) for name in names]
    if not all(matches):
        matches = max(matches, [index.matches(str(row.image)) for row in rows], key=_found)
    by_imgid = {photo.columns.get("imgid"): [photo] for photo in photos}
    by_imgid.pop(None, None)
    others = [by_imgid.get(coco_id(name), []) for name in names]
    if not any(others) or others == matches:
        return matches
    if _found(others) == _found(matches) and all(photo.coco_id is None for photo in photos):
        # 1.tif may have the imgid 0. Predictions are made for one split, which may tell.
        if _in_one_split(others) == _in_one_split(matches):
            raise SatError(
                f"The ids in {path} could be the imgid in {source}, or the numbers that its "
                "images are named by. Give each image's file name instead."
            )
        matches = others if _in_one_split(others) else matches
    elif _found(others) > _found(matches):
        matches = others
    if matches is others:
        note(f"The ids in {path} are taken for the imgid in {source}.")
    return matches


def _found(matches: Matches) -> int:
    return sum(map(bool, matches))


def _in_one_split(matches: Matches) -> bool:
    return len({photo.split for own in matches for photo in own}) == 1


def _not_the_truth(path: Path, rows: list[Row], matches: Matches) -> list[Row]:
    """Beside a column such as blip2_caption, the one called caption may hold the references."""
    used = rows[0].caption_column
    rivals = [
        name
        for name in rows[0].columns
        if may_be_a_prediction(column_name(name), beside=used)
        and 2 * sum(_is_a_sentence(row.columns.get(name)) for row in rows) > len(rows)
    ]
    if not rivals:
        return rows
    true = sum(
        letters_of(str(row.captions[0])) in map(letters_of, own[0].captions)
        for row, own in zip(rows, matches, strict=True)
        if own
    )
    if true < 0.9 * _found(matches):
        note(f"Scoring the column {used!r}. To score {first_few(rivals)}, name it prediction.")
        return rows
    if len(rivals) > 1:
        raise SatError(
            f"In {path}, {used!r} holds the references, and {first_few(rivals)} could each be the "
            "prediction. Name one prediction."
        )
    note(f"Scoring the column {rivals[0]!r}, as {used!r} holds the references.")
    return [row._replace(captions=[row.columns.get(rivals[0]) or ""]) for row in rows]


def _is_a_sentence(value: object) -> bool:
    return isinstance(value, str) and (" " in value.strip() or not value.isascii())


def _caption(path: Path, row: Row) -> str:
    try:
        if len(row.captions) > 1:
            raise ValueError(f"there are {len(row.captions)} predictions. Keep one for each image.")
        if not (row.image and row.captions and isinstance(row.captions[0], str)):
            raise ValueError("a prediction needs an image_id, and a caption as text.")
        return checked_text(row.captions[0])
    except ValueError as error:
        raise row_error(path, row.where, error) from None
