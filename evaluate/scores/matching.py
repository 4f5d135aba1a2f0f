"""Which reference a prediction's id or file name means."""

import posixpath
import re
from collections.abc import Iterable

from show_attend_tell.data.names import loose, tails
from show_attend_tell.data.records import Record, photo_name
from show_attend_tell.data.rows import coco_id

_COCO_NAME = re.compile(r"coco_[a-z]+\d{4}_(\d{12})")


class References:
    def __init__(self, records: Iterable[Record]) -> None:
        self._index: dict[tuple[str, object], list[Record]] = {}
        for record in records:
            path = loose(record.image)
            keys: list[tuple[str, object]] = [
                ("id", record.image_id),
                ("exact", record.image),
                ("path", path),
                *(("tail", tail) for tail in tails(path)[1:]),
                ("number", _number_of(record)),
                ("stem", _stem(path)),
            ]
            for key in keys:
                self._index.setdefault(key, []).append(record)

    def matches(self, written: str) -> list[Record]:
        """The references that fit by the most exact way that any does."""
        name = photo_name(written)
        path, number = loose(name), coco_id(name.removesuffix(".0"))
        by_path = [record for tail in tails(path)[1:] for record in self._get("path", tail)]
        return (
            self._get("id", written)
            or self._get("exact", name)
            or self._get("path", path)
            or by_path + self._get("tail", path)
            or self._get("number", _number_in_coco_name(path) if number is None else number)
            # A number that is nobody's id must not find 7.jpg, whose id is another.
            or self._get("stem", path if number is None else None)
        )

    def _get(self, way: str, key: object) -> list[Record]:
        return [] if key is None else self._index.get((way, key), [])


def _number_of(record: Record) -> int | None:
    """Its id or, where the file gives none, the number that it is named by."""
    stem = _stem(loose(record.image))
    numbers = (record.coco_id, coco_id(record.image_id), _number_in_coco_name(stem), coco_id(stem))
    return next((number for number in numbers if number is not None), None)


def _number_in_coco_name(path: str) -> int | None:
    return int(match[1]) if (match := _COCO_NAME.fullmatch(_stem(path))) else None


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]
