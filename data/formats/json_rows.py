"""Rows from JSON: COCO's and Karpathy's forms, lists of objects, and objects keyed by image."""

import json
import re
import urllib.parse
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from show_attend_tell.data.formats.cells import is_flagged, row_of_object
from show_attend_tell.data.formats.columns import (
    Wanted,
    column_name,
    is_column,
    names_an_image,
    with_column_names,
)
from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.records import FLAGGED, SPLIT_NAMES, Row, coco_id, id_text, row_error
from show_attend_tell.shared.messages import SatError, first_few

Placed = Iterable[tuple[str, Any]]  # values, each with its place in the file

# What COCO's and Karpathy's layouts say of every image is no column of the user's.
_LAYOUT_KEYS = {
    *("id", "file_name", "width", "height", "license", "coco_url", "flickr_url", "date_captured"),
    *("filename", "filepath", "sentences", "sentids", "cocoid", "split"),
}
_NEXT_VALUE = re.compile(r"\S")


def json_rows(path: Path, text: str, wanted: Wanted) -> Iterator[Row]:
    values = list(_values(path, text))
    where, whole = values[0] if len(values) == 1 else ("", None)
    if isinstance(whole, list):
        return _table(path, _numbered("entry", whole), wanted)
    if not isinstance(whole, dict):
        return _table(path, values, wanted)
    named = {column_name(key): value for key, value in whole.items()}
    if "conversations" in named or "messages" in named:
        return _table(path, values, wanted)
    if "annotations" in named and "images" in named:
        return _coco(path, named)
    if isinstance(named.get("images"), list):
        return _karpathy(path, named)
    if any(names_an_image(key) and isinstance(value, str | int) for key, value in named.items()):
        return _table(path, values, wanted)  # JSON Lines of one line
    if lists := {key: value for key, value in whole.items() if _holds_rows(key, value)}:
        return _named_lists(path, lists, wanted)
    if any(map(is_column, named)):
        return _table(path, _transposed(path, whole) or [(where, whole)], wanted)
    return _by_image(path, whole, wanted)


def _values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The file's top-level values: one, or one on each line."""
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    line, counted, start = 1, 0, 0
    while match := _NEXT_VALUE.search(text, start):
        line += text.count("\n", counted, match.start())
        counted = match.start()
        try:
            value, start = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            raise SatError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        except (ValueError, RecursionError) as error:
            raise SatError(f"{path}, from line {line}: {error}.") from None
        yield f"line {line}", value


def _table(path: Path, values: Placed, wanted: Wanted) -> Iterator[Row]:
    for where, row in _objects(path, values):
        is_task = isinstance(row.get("annotations"), list) and isinstance(row.get("data"), dict)
        yield row_of_object(
            path, where, _label_studio(path, where, row) if is_task else row, wanted
        )


def _label_studio(path: Path, where: str, task: dict[str, Any]) -> dict[str, Any]:
    """One task of Label Studio's export, as an ordinary row."""
    photos = [value for value in task["data"].values() if is_image_name(str(value))]
    try:
        results = (
            result
            for annotation in task["annotations"]
            if not annotation.get("was_cancelled")
            for result in annotation["result"]
        )
        texts = [each["value"]["text"] for each in results if each["type"] == "textarea"]
        (photo,) = photos
    except (AttributeError, KeyError, TypeError, ValueError):
        problem = "a task of Label Studio needs one image, and its captions in a TextArea."
        raise row_error(path, where, problem) from None
    return {"image": urllib.parse.unquote(photo), "caption": texts}


def _holds_rows(key: str, value: object) -> bool:
    """True of "data": [{"image": ...}], but not of pycocoevalcap's "42": [{"image_id": ...}]."""
    if key.isdecimal() or is_image_name(key) or not isinstance(value, list) or not value:
        return False
    return _is_row(value[0])


def _is_row(value: object) -> bool:
    return isinstance(value, dict) and any(names_an_image(column_name(key)) for key in value)


def _named_lists(path: Path, lists: dict[str, list[Any]], wanted: Wanted) -> Iterator[Row]:
    for key, values in lists.items():
        split = SPLIT_NAMES.get(column_name(key)) if len(lists) > 1 else None
        for row in _table(path, _numbered(f'"{key}" entry', values), wanted):
            yield row._replace(split=row.split or split)


def _transposed(path: Path, whole: dict[str, Any]) -> Placed | None:
    """The rows of an object of columns, as pandas and Hugging Face's `to_dict` write it."""
    if {type(column) for column in whole.values()} not in ({dict}, {list}):
        return None
    if len({len(column) for column in whole.values() if isinstance(column, list)}) > 1:
        raise SatError(f"{path}: the lists under {first_few(whole)} must be equally long.")
    columns = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in whole.items()}
    labels = dict.fromkeys(label for column in columns.values() for label in column)
    rows = [{name: column.get(label) for name, column in columns.items()} for label in labels]
    return _numbered("entry", rows)


def _by_image(path: Path, whole: dict[str, Any], wanted: Wanted) -> Iterator[Row]:
    """From each image's name or id to its captions, as in pycocoevalcap's dictionaries."""
    for key, value in whole.items():
        where = f"under {key[:60]!r}"
        if _is_row(value) and not is_image_name(key):  # the key is only pandas' index
            yield row_of_object(path, where, value, wanted)
        else:
            inner = {"caption": value}
            if isinstance(value, dict):
                inner = {k: v for k, v in value.items() if not names_an_image(column_name(k))}
            yield row_of_object(path, where, {"image_id": key, **inner}, wanted)


def _coco(path: Path, whole: dict[str, Any]) -> Iterator[Row]:
    captions: dict[str | None, list[object]] = {}
    for where, annotation in _listed(path, whole, "annotations"):
        if not {"image_id", "caption"} <= annotation.keys():
            raise row_error(
                path, where, "image_id or caption is missing. Is this COCO's caption file?"
            )
        caption = FLAGGED if is_flagged(annotation) else annotation["caption"]
        captions.setdefault(id_text(annotation["image_id"]), []).append(caption)
    seen = set()
    for where, image in _listed(path, whole, "images"):
        if (key := id_text(image.get("id"))) in seen or key is None:
            raise row_error(path, where, f"its id, {key}, is missing or is another image's too.")
        seen.add(key)
        name = image.get("file_name", image.get("filename", key))
        yield Row(
            where,
            name,
            captions.pop(key, []),
            image.get("split"),
            coco_id(key),
            key,
            columns=_others(image),
        )
    if captions:
        raise row_error(
            path, "annotations", f'"images" has no entry for image_id {first_few(captions)}.'
        )


def _karpathy(path: Path, whole: dict[str, Any]) -> Iterator[Row]:
    for where, image in _listed(path, whole, "images"):
        if not isinstance(sentences := image.get("sentences"), list):
            raise row_error(
                path, where, 'it has no "sentences", and the file has no "annotations".'
            )
        name = image.get("filename")
        if isinstance(name, str) and image.get("filepath"):
            name = f"{image['filepath']}/{name}"
        captions = [each.get("raw", each) if isinstance(each, dict) else each for each in sentences]
        yield Row(
            where,
            name,
            captions,
            image.get("split"),
            coco_id(image.get("cocoid")),
            columns=_others(image),
        )


def _others(image: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in image.items() if key not in _LAYOUT_KEYS}


def _listed(path: Path, whole: dict[str, Any], key: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(whole.get(key), list):
        raise SatError(f'{path} has no list of "{key}", as a COCO caption file does.')
    for where, value in _objects(path, _numbered(f'"{key}" entry', whole[key])):
        try:
            yield where, with_column_names(value)
        except ValueError as error:
            raise row_error(path, where, error) from None


def _numbered(label: str, values: list[Any]) -> Placed:
    return ((f"{label} {number}", value) for number, value in enumerate(values, 1))


def _objects(path: Path, values: Placed) -> Iterator[tuple[str, dict[str, Any]]]:
    for where, value in values:
        if not isinstance(value, dict):
            raise row_error(path, where, f"expected an object in braces, not {str(value)[:40]}.")
        yield where, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    written = dict(pairs)
    if len(written) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {twice!r} twice")
    written.pop("tokens", None)  # unused, and most of the memory that Karpathy's files would take
    return written
