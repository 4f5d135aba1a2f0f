"""What every reader gives: photos with their captions."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from show_attend_tell.shared.cache import Source
from show_attend_tell.shared.messages import SatError, note, some

MAX_CAPTION_CHARACTERS = 2000
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "restval": "restval",
}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


@dataclass(slots=True)
class Record:
    image: str  # relative to the photo folder, with forward slashes
    captions: list[str] = field(default_factory=list)
    split: str | None = None
    coco_id: int | None = None


@dataclass(frozen=True)
class Collection:
    """A data set ready to encode: every record has a split."""

    photo_root: Path
    records: list[Record]
    source: Source


class RecordBook:
    """Gathers the rows of a file into one record per photo, checking each as it comes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._records: dict[str, Record] = {}
        self._blank: list[str] = []

    def add(
        self,
        where: str,
        image: object,
        captions: Iterable[object],
        split: object = None,
        coco_id: int | None = None,
    ) -> None:
        """`where` is the row's place in the file, such as "line 7"."""
        if not isinstance(image, str) or not image.strip():
            raise self.error(where, "the photo's file name is missing.")
        name = photo_name(self.checked_text(where, image))
        record = self._records.setdefault(name, Record(name, coco_id=coco_id))
        if coco_id != record.coco_id:
            raise self.error(where, f"{name} has two ids, {record.coco_id} and {coco_id}.")
        texts = [self.checked_text(where, caption) for caption in captions if caption is not None]
        if not any(texts):
            self._blank.append(where)
        record.captions += filter(None, texts)
        if split is not None and (written := str(split).strip()):
            if (known := SPLIT_NAMES.get(written.lower())) is None:
                raise self.error(where, f"the split {written!r} is not train, val or test.")
            if record.split not in (None, known):
                raise self.error(where, f"{name} is in two splits, {record.split} and {known}.")
            record.split = known

    def error(self, where: str, problem: str) -> SatError:
        return SatError(f"{self.path}, {where}: {problem}")

    def records(self, need_captions: bool = True) -> list[Record]:
        records = [each for each in self._records.values() if each.captions or not need_captions]
        if not records:
            raise SatError(f"{self.path} holds no {'captions' if need_captions else 'photos'}.")
        if need_captions and self._blank:
            left_out = len(self._records) - len(records)
            note(
                f"{self.path} gives no caption at {some(self._blank)}."
                + f" Photos left out for having none: {left_out:,}." * bool(left_out)
            )
        return records

    def checked_text(self, where: str, value: object) -> str:
        if not isinstance(value, str):
            raise self.error(where, f"the caption {str(value)[:40]} is not text.")
        if len(value) > MAX_CAPTION_CHARACTERS:
            raise self.error(
                where,
                f"{len(value):,} characters are over the limit of {MAX_CAPTION_CHARACTERS:,}. "
                "Shorten the text, or look for a quotation mark that is not closed.",
            )
        if _NOT_TEXT.search(value):
            raise self.error(where, "the text holds a NUL or half of a character. Remove it.")
        return value.strip()


def photo_name(written: str) -> str:
    """One spelling for a relative path, whichever system wrote it."""
    return posixpath.normpath(written.strip().replace("\\", "/"))
