"""Bounding boxes of the objects that captions mention, for Flickr30k Entities and `shapes`."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from show_attend_tell.data.sets.shapes import SIDE, scene
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.text.words import letters_of

Box = tuple[
    float, float, float, float
]  # left, top, right, bottom, as fractions of the image's size
AnyPath = Path | zipfile.Path

# Matches an annotated phrase in Flickr30k Entities, such as [/EN#18/people A child].
_PHRASE = re.compile(r"\[/EN#(\d+)\S* ([^\]]*)\]")
_MAX_BYTES = 1_000_000  # the size limit for an annotation file; real ones are a few kB


class Phrase(NamedTuple):
    start: int  # the index in the caption of the phrase's first character
    end: int
    boxes: list[Box]


class BoxedCaption(NamedTuple):
    text: str
    phrases: list[Phrase]


def read_boxes(path: Path, examples: Sequence[Example]) -> list[list[BoxedCaption]]:
    """For each example, return its captions with the bounding boxes of the objects they mention.

    `path` holds the Flickr30k Entities annotations. If it is the word `shapes`, the boxes of the
    built-in shapes data set are computed, and no file is read.
    """
    if path.name == "shapes" and not (path / "Sentences").exists():
        return [[_in_scene(example.id, text) for text in example.captions] for example in examples]
    with _annotations(path) as root:
        return [_in_entities(root, example) for example in examples]


def _in_scene(image: str, caption: str) -> BoxedCaption:
    phrases = []
    for colour, shape, (left, top, right, bottom) in scene(image):
        if found := re.search(f"a {colour} {shape}", caption, re.IGNORECASE):
            box = (left / SIDE, top / SIDE, (right + 1) / SIDE, (bottom + 1) / SIDE)
            phrases.append(Phrase(*found.span(), [box]))
    return BoxedCaption(caption, phrases)


@contextmanager
def _annotations(path: Path) -> Iterator[AnyPath]:
    if path.is_dir():
        yield _root(path, path)
    elif zipfile.is_zipfile(path):
        with _errors_naming(path):
            archive = zipfile.ZipFile(path)
        with archive:
            yield _root(zipfile.Path(archive), path)
    else:
        raise SatError(
            f"There is no folder or complete zip file at {path}. --boxes takes Flickr30k Entities' "
            "annotations.zip, that file unpacked, or the word shapes."
        )


def _root(top: AnyPath, path: Path) -> AnyPath:
    """Return the folder that holds Sentences and Annotations: `top`, or one directly inside it."""
    folders: list[AnyPath] = [top, *top.iterdir()]
    for folder in folders:
        if (folder / "Sentences").exists() and (folder / "Annotations").exists():
            return folder
    raise SatError(
        f"{path} lacks the folders Sentences and Annotations. Give Flickr30k Entities' "
        "annotations.zip, or the folder that it unpacks to."
    )


def _in_entities(root: AnyPath, example: Example) -> list[BoxedCaption]:
    # Annotation files are named by Flickr photo id, which is 123 for Flickr8k's 123_abc.jpg.
    number = PurePosixPath(example.id).stem.split("_")[0]
    sentences, regions = root / f"Sentences/{number}.txt", root / f"Annotations/{number}.xml"
    if not sentences.exists():
        return []
    with _errors_naming(regions):
        boxes = _boxes_by_entity(ElementTree.fromstring(_read(regions)))
    with _errors_naming(sentences):
        lines = _read(sentences).decode("utf-8-sig").splitlines()
    references = {letters_of(caption) for caption in example.captions}
    captions = [_parsed(line, boxes) for line in lines]
    return [caption for caption in captions if letters_of(caption.text) in references]


def _boxes_by_entity(annotation: ElementTree.Element) -> dict[str, list[Box]]:
    width, height = (_number(annotation, f"size/{side}") for side in ("width", "height"))
    boxes: dict[str, list[Box]] = {}
    for entity in annotation.iterfind("object[bndbox]"):
        edges = ("xmin", "ymin", "xmax", "ymax")
        left, top, right, bottom = (_number(entity, f"bndbox/{edge}") for edge in edges)
        # The annotation file counts pixels from 1, and its boxes include their right and bottom
        # edges.
        box = ((left - 1) / width, (top - 1) / height, right / width, bottom / height)
        for name in entity.iterfind("name"):
            boxes.setdefault((name.text or "").strip(), []).append(box)
    return boxes


def _number(element: ElementTree.Element, name: str) -> int:
    if (text := element.findtext(name)) is None:
        raise ValueError(f"it has no {name} element")
    return int(text)


def _parsed(line: str, boxes: dict[str, list[Box]]) -> BoxedCaption:
    text, *rest = _PHRASE.split(line)
    phrases = []
    for entity, words, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if entity in boxes:
            phrases.append(Phrase(len(text), len(text + words), boxes[entity]))
        text += words + after
    return BoxedCaption(text, phrases)


def _read(path: AnyPath) -> bytes:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ValueError(
            f"it is over {_MAX_BYTES:,} bytes, which is too large for an annotation file"
        )
    return content


@contextmanager
def _errors_naming(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise SatError(f"{path} is missing. Download the annotations again.") from None
    except (ValueError, ZeroDivisionError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise SatError(f"{path} is damaged ({error}). Download the annotations again.") from None
