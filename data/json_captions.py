"""Captions in JSON: COCO's form, Karpathy's, a list of objects, or one object per line."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from show_attend_tell.data.columns import (
    USUAL_NAMES,
    AmbiguousColumnsError,
    column_name,
    find_columns,
)
from show_attend_tell.data.records import RecordBook
from show_attend_tell.shared.messages import SatError, some

Placed = Iterable[tuple[str, Any]]  # values, each with its place in the file

_NEXT_VALUE = re.compile(r"\S")


def read_json(path: Path, text: str, need_captions: bool) -> RecordBook:
    book = RecordBook(path)
    values = list(json_values(path, text))
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, dict) and "annotations" in whole:
        _read_coco(book, whole)
    elif isinstance(whole, dict) and isinstance(whole.get("images"), list):
        _read_karpathy(book, whole)
    else:
        for where, row in json_objects(path, values):
            _read_row(book, where, row, need_captions)
    return book


def json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The file's top-level values, one or one per line, with keys spelt as `column_name` does."""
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


def json_objects(path: Path, values: list[tuple[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A table's rows, from objects on lines, one list of them, or pandas' object of columns."""
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, dict) and whole and all(isinstance(c, dict) for c in whole.values()):
        labels = dict.fromkeys(label for column in whole.values() for label in column)
        whole = [{name: column.get(label) for name, column in whole.items()} for label in labels]
    return _objects(path, _numbered("entry", whole) if isinstance(whole, list) else values)


def id_text(value: object) -> str:
    """One spelling for an id written as 42, 42.0 or "42"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _read_row(book: RecordBook, where: str, row: dict[str, Any], need_captions: bool) -> None:
    try:
        columns = find_columns(tuple(row), need_captions)
    except AmbiguousColumnsError as error:
        raise book.error(where, str(error)) from None
    if columns is None:
        wanted = USUAL_NAMES if need_captions else "image and split"
        raise book.error(where, f"the keys are {some(row, 6) or 'none'}. Name them {wanted}.")
    cells = list(row.values())
    image, coco_id = cells[columns.image], _coco_id(row.get("image_id"))
    texts = [
        c
        for i in columns.captions
        for c in (cells[i] if isinstance(cells[i], list) else [cells[i]])
    ]
    split = None if columns.split is None else cells[columns.split]
    book.add(
        where,
        image if isinstance(image, str) or coco_id is None else str(coco_id),
        texts,
        split,
        coco_id,
    )


def _read_coco(book: RecordBook, whole: dict[str, Any]) -> None:
    captions: dict[str, list[object]] = {}
    for where, annotation in _listed(book, whole, "annotations"):
        if not {"image_id", "caption"} <= annotation.keys():
            raise book.error(where, "image_id or caption is missing. Is this COCO's caption file?")
        captions.setdefault(id_text(annotation["image_id"]), []).append(annotation["caption"])
    seen = set()
    for where, image in _listed(book, whole, "images"):
        if (key := id_text(image.get("id"))) in seen or "id" not in image:
            raise book.error(where, f"its id, {key}, is missing or is another image's too.")
        seen.add(key)
        name = image.get("file_name", image.get("filename", key))
        book.add(where, name, captions.pop(key, []), image.get("split"), _coco_id(key))
    if captions:
        raise book.error("annotations", f'"images" has no entry for image_id {some(captions)}.')


def _read_karpathy(book: RecordBook, whole: dict[str, Any]) -> None:
    for where, image in _listed(book, whole, "images"):
        if not isinstance(sentences := image.get("sentences"), list):
            raise book.error(where, 'it has no "sentences", and the file has no "annotations".')
        name = image.get("filename")
        if isinstance(name, str) and image.get("filepath"):
            name = f"{image['filepath']}/{name}"
        texts = [each.get("raw", each) if isinstance(each, dict) else each for each in sentences]
        book.add(where, name, texts, image.get("split"), _coco_id(image.get("cocoid")))


def _listed(book: RecordBook, whole: dict[str, Any], key: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(whole.get(key), list):
        raise SatError(f'{book.path} has no list of "{key}", as a COCO caption file does.')
    return _objects(book.path, _numbered(f'"{key}" entry', whole[key]))


def _numbered(label: str, values: list[Any]) -> Placed:
    return ((f"{label} {number}", value) for number, value in enumerate(values, 1))


def _objects(path: Path, values: Placed) -> Iterator[tuple[str, dict[str, Any]]]:
    for where, value in values:
        if not isinstance(value, dict):
            raise SatError(f"{path}, {where}: expected an object in braces, not {str(value)[:40]}.")
        yield where, value


def _coco_id(value: object) -> int | None:
    text = id_text(value)
    return int(text) if text.isdecimal() and len(text) < 19 else None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    named = {column_name(key): value for key, value in pairs}
    if len(named) < len(pairs):
        twice = Counter(column_name(key) for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {twice!r} twice")
    named.pop("tokens", None)  # unused, and most of the memory that Karpathy's files would take
    return named
