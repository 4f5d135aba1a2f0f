"""Every format is read into rows, and rows are gathered into a record for each image."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from show_attend_tell.data.formats.columns import SUBSET, column_name
from show_attend_tell.data.formats.other_columns import add_columns, settle_columns
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.store.cache import Source

MAX_CAPTION_CHARACTERS = 10_000
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("holdout", "heldout", "held-out", "held_out"), "holdout"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    "restval": "restval",
}
VAGUE_SPLITS = ("holdout", "eval")  # for validation or the test: whichever the other names leave
_HELD_OUT_FLAG = re.compile(r"is_(train|training|val|valid|validation|test)(?:_image)?")
_LABEL_STUDIO = re.compile(r"^/data/(upload/\d+/([0-9a-f]{8}-)?|local-files/\?d=)")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
FLAGGED = object()  # stands for a caption that its own data set disowns


class StoredImage(NamedTuple):
    """An image inside a Parquet or tar file."""

    table: Path
    row: int  # in a tar file, its first byte
    sha256: str
    size: int | None = None  # in a tar file


class Row(NamedTuple):
    """As the file has it: nothing is checked yet."""

    where: str  # its place in the file, such as "line 7"
    image: object
    captions: Sequence[object]
    split: object = None
    coco_id: int | None = None
    image_id: str | None = None
    stored: StoredImage | None = None
    listed: bool = False  # the captions came as one list, which further rows may repeat
    caption_column: str = ""
    columns: Mapping[str, Any] = MappingProxyType({})  # the others


@dataclass(slots=True)
class Record:
    image: str  # relative to the image folder, with forward slashes
    captions: list[str] = field(default_factory=list)
    split: str | None = None
    coco_id: int | None = None
    image_id: str | None = None  # as the file wrote it, for predictions that go by it
    stored: StoredImage | None = None
    columns: dict[str, Any] = field(default_factory=dict)  # the file's others
    studies: tuple[str, ...] = ()  # shared by the images of one entry, such as an X-ray's views


@dataclass(frozen=True)
class Collection:
    """A data set ready to encode: every record has a split."""

    photo_root: Path
    records: list[Record]
    source: Source
    drawn: tuple[str, ...] = ()  # the splits that were not given


class RecordBook:
    """Gathers the rows of a file into one record per image, checking each as it comes."""

    def __init__(self, path: Path, rows: Iterable[Row]) -> None:
        self.path = path
        self._records: dict[str, Record] = {}
        self._lists: set[tuple[str, ...]] = set()
        self._blank: list[str] = []
        self._flagged: Counter[str] = Counter()
        self.unfit_columns: list[str] = []
        for row in rows:
            try:
                self._add_each(row)
            except ValueError as error:
                raise row_error(path, row.where, error) from None

    def records(self, need_captions: bool = True) -> list[Record]:
        records = [each for each in self._records.values() if each.captions or not need_captions]
        disowned = len(self.disowned())
        if need_captions and self._flagged:
            note(
                f"{self.path} flags {self._flagged.total():,} captions as rejected or canned, "
                "so they are left out." + _left_out(disowned)
            )
        if not records:
            raise SatError(f"{self.path} holds no {'captions' if need_captions else 'photos'}.")
        if need_captions and self._blank:
            left_out = len(self._records) - len(records) - disowned
            note(f"{self.path} gives no caption at {first_few(self._blank)}." + _left_out(left_out))
        self.unfit_columns += settle_columns([record.columns for record in records])
        if not any(record.split for record in records):
            self._split_by_a_column(records)
        return records

    def disowned(self) -> list[Record]:
        """The images that have only flagged captions."""
        return [self._records[name] for name in self._flagged if not self._records[name].captions]

    def _split_by_a_column(self, records: list[Record]) -> None:
        """Whatever it is called, a column of train and test gives the splits."""
        found = {}
        for name in records[0].columns:
            values = [str(record.columns[name] or "").strip().lower() for record in records]
            splits = [SPLIT_NAMES.get(value, value) for value in values]
            kinds, called_so = set(splits) - {""}, SUBSET.fullmatch(column_name(name))
            unknown = kinds - set(SPLIT_NAMES.values())
            if called_so and unknown and "train" in kinds:
                raise SatError(
                    f"{self.path}: the {name} {first_few(unknown)} is not train, val or test."
                )
            if kinds and not unknown and (called_so or len(kinds) > 1):
                found[name] = splits
            elif flag := _HELD_OUT_FLAG.fullmatch(column_name(name)):
                marked = SPLIT_NAMES[flag[1]]
                rest = "eval" if marked == "train" else "train"
                splits = [marked if is_set(value) else rest for value in values]
                of_quality = flag[1] == "valid" and splits.count("val") > len(splits) / 2
                if len(set(splits)) == 2 and not of_quality:
                    found[name] = splits
        if len(found) > 1:
            raise SatError(
                f"{self.path}: {first_few(found)} could each be the split. Name one split."
            )
        for name, splits in found.items():
            note(f"Taking the splits from the column {name!r}.")
            for record, split in zip(records, splits, strict=True):
                record.split = split or None
                del record.columns[name]

    def _add_each(self, row: Row) -> None:
        if not (isinstance(row.image, list) and row.image):
            self._add(row)
        elif len(row.image) == 1:
            self._add(row._replace(image=row.image[0]))
        else:
            for image in row.image:
                record = self._add(row._replace(image=image, coco_id=None, image_id=None))
                record.studies += (str(row.image[0]),)

    def _add(self, row: Row) -> Record:
        if not isinstance(row.image, str) or not row.image.strip():
            raise ValueError("the image's file name is missing.")
        name = image_name(_LABEL_STUDIO.sub("", checked_text(row.image)))
        if (record := self._records.get(name)) is None:
            record = self._records[name] = Record(name, [], None, row.coco_id, row.image_id)
        if row.coco_id != record.coco_id:
            raise ValueError(f"{name} has two ids, {record.coco_id} and {row.coco_id}.")
        if row.image_id != record.image_id:  # then it numbers the rows, not the images
            record.image_id = None
        record.stored = record.stored or row.stored
        record.captions += self._new_captions(name, row)
        if row.split is not None and (written := str(row.split).strip()):
            if (known := SPLIT_NAMES.get(written.lower())) is None:
                raise ValueError(f"the split {written!r} is not train, val or test.")
            if record.split not in (None, known):
                raise ValueError(f"{name} is in two splits, {record.split} and {known}.")
            record.split = known
        add_columns(record.columns, row.columns)
        return record

    def _new_captions(self, name: str, row: Row) -> list[str]:
        texts = [checked_text(c) for c in row.captions if c is not None and c is not FLAGGED]
        if flagged := sum(caption is FLAGGED for caption in row.captions):
            self._flagged[name] += flagged
        elif not any(texts):
            self._blank.append(row.where)
        if row.listed:  # as in TextCaps, where each of an image's rows lists all its captions
            if (whole := (name, *sorted(texts))) in self._lists:
                return []
            self._lists.add(whole)
        return [text for text in texts if text]


def checked_text(value: object) -> str:
    """Raises ValueError for what cannot be a caption or a name."""
    if not isinstance(value, str):
        raise ValueError(f"the caption {str(value)[:40]} is not text.")
    if len(value) > MAX_CAPTION_CHARACTERS:
        raise ValueError(
            f"{len(value):,} characters are over the limit of {MAX_CAPTION_CHARACTERS:,}. "
            "Shorten the text, or look for a quotation mark that is not closed."
        )
    if _NOT_TEXT.search(value):
        raise ValueError("the text holds a NUL or half of a character. Remove it.")
    return value.strip()


def distinct_names(photos: Sequence[tuple[str, str, str]]) -> list[str]:
    """A name for each (name, hash, split) of the images inside files, where names may recur.

    Those that share a name get their split or, failing that, their hash as a folder.
    """
    kinds = set(photos)
    by_name = Counter(name for name, _, _ in kinds)
    by_split = Counter((name, split) for name, _, split in kinds)

    def distinct(name: str, sha256: str, split: str) -> str:
        if by_name[name] == 1:
            return name
        return posixpath.join(split, sha256[:12] if by_split[name, split] > 1 else "", name)

    return [distinct(*photo) for photo in photos]


def split_of_folders(path: str) -> str | None:
    """The split that the outermost such folder of a path is named for, as train2017/ is."""
    names = (folder.lower().rstrip("0123456789_-") for folder in path.split("/")[:-1])
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), None)


def _left_out(photos: int) -> str:
    return f" Images left out for having none: {photos:,}." if photos else ""


def image_name(written: str) -> str:
    """One spelling for a relative path, whichever system wrote it."""
    return posixpath.normpath(written.strip().replace("\\", "/"))


def row_error(path: Path, where: str, problem: object) -> SatError:
    return SatError(f"{path}, {where}: {problem}")


def id_text(value: object) -> str | None:
    """One spelling for an id written as 42, 42.0 or "42"."""
    if value is None:
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def coco_id(value: object) -> int | None:
    text = id_text(value) or ""
    return int(text) if text.isdecimal() and len(text) < 19 else None


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("true", "1", "1.0", "yes")
