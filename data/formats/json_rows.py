"""Reading rows from JSON: lists of objects, objects keyed by image, and well-known layouts."""

import json
import re
import urllib.parse
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from show_attend_tell.data.formats.cells import is_rejection
from show_attend_tell.data.formats.columns import (
    ColumnRequest,
    caption_columns,
    column_name,
    has_column,
    is_image_column,
    is_usual_column,
)
from show_attend_tell.data.formats.rows import JsonFloat, Row, id_text, row_error
from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.split_names import SPLIT_NAMES
from show_attend_tell.shared.messages import SatError, first_few

Located = Iterable[tuple[str, Any]]  # JSON values, each with its position in the file

# These keys are part of the COCO and Karpathy JSON formats, so they are not kept as extra
# (metadata) columns of an example.
_LAYOUT_KEYS = {
    *("id", "file_name", "width", "height", "license", "coco_url", "flickr_url", "date_captured"),
    *("filename", "filepath", "sentences", "sentids", "cocoid", "image_id"),
}
_NEXT_VALUE = re.compile(r"\S")


def json_rows(path: Path, text: str, request: ColumnRequest) -> Iterator[Row]:
    values = list(_top_level_values(path, text))
    where, whole = values[0] if len(values) == 1 else ("", None)
    if isinstance(whole, list):
        return _object_rows(path, _numbered("entry", whole))
    if not isinstance(whole, dict):
        return _object_rows(path, values)
    named = {column_name(key): value for key, value in whole.items()}
    if "videos" in named and "sentences" in named:
        raise _unsupported(path, "MSR-VTT", "sentence")
    if "images" in named and named.get("annotations"):
        return _coco_rows(path, named, request)
    images = named.get("images")
    if isinstance(images, list) and images and isinstance(images[0], dict):
        if any(has_column(each, "sentences") for each in images if isinstance(each, dict)):
            return _karpathy_rows(path, named)
        if request.purpose == "captions" and not (
            request.captions or caption_columns(list(images[0]), request)
        ):
            raise SatError(
                f"{path} lists images but no captions, like the file for COCO's test server. "
                "To caption such images, run: sat-caption FOLDER --format coco. "
                "If the entries do have captions, name their key with --caption-column."
            )
    if any(is_image_column(key, request) and isinstance(v, str | int) for key, v in whole.items()):
        return _object_rows(path, values)  # JSON Lines with only one line
    if lists := {key: value for key, value in whole.items() if _holds_rows(key, value, request)}:
        return _named_list_rows(path, lists)
    if any(is_usual_column(key) or is_image_column(key, request) for key in whole):
        return _object_rows(path, _transposed(path, whole) or [(where, whole)])
    return _keyed_rows(whole, request)


def _top_level_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Yield the one value of a JSON file, or each value of a JSON Lines file."""
    decoder = json.JSONDecoder(object_pairs_hook=_make_object, parse_float=JsonFloat)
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


def _object_rows(path: Path, values: Located) -> Iterator[Row]:
    for where, row in _objects(path, values):
        if isinstance(row.get("annotations"), list) and isinstance(row.get("data"), dict):
            yield _label_studio_row(path, where, row)
        elif row.keys() == {"id", "regions"}:
            raise _unsupported(path, "Visual Genome", "region's phrase")
        else:
            yield Row.from_object(where, row)


def _unsupported(path: Path, layout: str, caption: str) -> SatError:
    return SatError(
        f"{path} has {layout}'s nested layout, which is not supported. "
        f"Convert it to a table with the columns image and caption, and one row for each {caption}."
    )


def _label_studio_row(path: Path, where: str, task: dict[str, Any]) -> Row:
    images = [value for value in task["data"].values() if is_image_name(str(value))]
    try:
        results = (
            result
            for annotation in task["annotations"]
            if not annotation.get("was_cancelled")
            for result in annotation["result"]
        )
        texts = [each["value"]["text"] for each in results if each["type"] == "textarea"]
        (image,) = images
    except (AttributeError, KeyError, TypeError, ValueError):
        problem = "a Label Studio task must have one image, and its captions in a TextArea."
        raise row_error(path, where, problem) from None
    return Row.from_layout(where, urllib.parse.unquote(image), texts)


def _holds_rows(key: str, value: object, request: ColumnRequest) -> bool:
    """Return whether a top-level JSON entry is a list of rows, rather than one image's captions.

    For example, "data": [{"image": ...}] is a list of rows, but "42": [{"image_id": ...}] is not.
    """
    if key.isdecimal() or is_image_name(key) or not isinstance(value, list) or not value:
        return False
    return _is_row(value[0], request)


def _is_row(value: object, request: ColumnRequest) -> bool:
    return isinstance(value, dict) and any(is_image_column(key, request) for key in value)


def _named_list_rows(path: Path, lists: dict[str, list[Any]]) -> Iterator[Row]:
    """Read {"train": [...], "test": [...]}, where each list's name may give its split."""
    for key, values in lists.items():
        names_a_split = len(lists) > 1 and column_name(key) in SPLIT_NAMES
        for where, row in _objects(path, _numbered(f'"{key}" entry', values)):
            if names_a_split and not has_column([k for k, v in row.items() if v], "split"):
                row["split"] = column_name(key)
            yield Row.from_object(where, row)


def _transposed(path: Path, whole: dict[str, Any]) -> Located | None:
    """Convert column-oriented JSON, such as {"image": [...], "caption": [...]}, to rows.

    pandas and Hugging Face's `to_dict` write this form. Returns None for JSON of any other form.
    """
    is_conversation = "conversations" in whole or "messages" in whole
    if is_conversation or {type(column) for column in whole.values()} not in ({dict}, {list}):
        return None
    if len({len(column) for column in whole.values() if isinstance(column, list)}) > 1:
        raise SatError(
            f"{path}: the lists under {first_few(whole)} must be equally long, because each list "
            "is read as one column of a table."
        )
    columns = {k: v if isinstance(v, dict) else dict(enumerate(v)) for k, v in whole.items()}
    labels = dict.fromkeys(label for column in columns.values() for label in column)
    rows = [{name: column.get(label) for name, column in columns.items()} for label in labels]
    return _numbered("entry", rows)


def _keyed_rows(whole: dict[str, Any], request: ColumnRequest) -> Iterator[Row]:
    """Read an object that maps each image's name or id to its captions."""
    for key, value in whole.items():
        cells = value if isinstance(value, dict) else {"caption": value}
        # Normally the key names the image. But if the value has its own image column, the key is
        # only a row index written by pandas, and is ignored.
        if is_image_name(key) or not _is_row(cells, request):
            cells = {k: v for k, v in cells.items() if not is_image_column(k, ColumnRequest())}
            cells = {"image_id": key, **cells}
        yield Row.from_object(f"under {key[:60]!r}", cells)


def _coco_rows(path: Path, whole: dict[str, Any], request: ColumnRequest) -> Iterator[Row]:
    keys = [column_name(name) for name in request.captions or ["caption"]]
    annotations: dict[str, list[dict[str, Any]]] = {}
    for where, annotation in _listed_objects(path, whole, "annotations"):
        if not {"image_id", *keys} <= annotation.keys():
            raise row_error(
                path,
                where,
                f"this annotation needs image_id and {first_few(keys)}, but has "
                f"{first_few(annotation, 10)}. "
                "Give COCO's caption file, or name the captions' key with --caption-column.",
            )
        rejected = any(map(is_rejection, annotation, annotation.values()))
        texts = {key: {"is_rejected": True} if rejected else annotation[key] for key in keys}
        annotations.setdefault(id_text(annotation["image_id"]), []).append(texts)
    seen = set()
    for where, image in _listed_objects(path, whole, "images"):
        if not (image_id := id_text(image.get("id"))) or image_id in seen:
            raise row_error(path, where, f"its id, {image_id!r}, is missing or is not unique.")
        seen.add(image_id)
        name = image.get("file_name", image.get("filename", image_id))
        found = annotations.pop(image_id, [])
        captions = {key: [texts[key] for texts in found] for key in keys}
        cells = {"file_name": name, **captions, "image_id": image_id}
        yield Row.from_object(where, cells | _others(image) | cells)._replace(known_layout=True)
    if annotations:
        raise row_error(
            path, "annotations", f'"images" has no entry for image_id {first_few(annotations)}.'
        )


def _karpathy_rows(path: Path, whole: dict[str, Any]) -> Iterator[Row]:
    for where, image in _listed_objects(path, whole, "images"):
        if not isinstance(sentences := image.get("sentences"), list):
            problem = 'it has no list of "sentences". Add one, as the other images have.'
            raise row_error(path, where, problem)
        name = image.get("filename")
        if isinstance(name, str) and image.get("filepath"):
            name = f"{image['filepath']}/{name}"
        captions = [each.get("raw", each) if isinstance(each, dict) else each for each in sentences]
        yield Row.from_layout(where, name, captions, image_id=image.get("cocoid"), **_others(image))


def _others(image: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in image.items() if key not in _LAYOUT_KEYS}


def _listed_objects(path: Path, whole: dict[str, Any], key: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(whole.get(key), list):
        raise SatError(f'{path}: "{key}" must be a list, as it is in a COCO caption file.')
    for where, value in _objects(path, _numbered(f'"{key}" entry', whole[key])):
        yield where, {column_name(name): cell for name, cell in value.items()}


def _numbered(label: str, values: list[Any]) -> Located:
    return ((f"{label} {number}", value) for number, value in enumerate(values, 1))


def _objects(path: Path, values: Located) -> Iterator[tuple[str, dict[str, Any]]]:
    for where, value in values:
        if not isinstance(value, dict):
            raise row_error(path, where, f"expected an object in braces, not {str(value)[:40]}.")
        yield where, value


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    written = dict(pairs)
    if len(written) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {twice!r} twice")
    # Karpathy's JSON has each caption as "raw" text and as "tokens". Drop the tokens, which are not
    # used here and would take most of the memory.
    if "raw" in written:
        written.pop("tokens", None)
    return written
