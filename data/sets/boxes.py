"""The boxes of the things that captions name: Flickr30k Entities', and those of `shapes`."""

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

Box = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the image's sides
Place = Path | zipfile.Path

_PHRASE = re.compile(r"\[/EN#(\d+)\S* ([^\]]*)\]")  # [/EN#18/people A child]
_MOST_BYTES = 1_000_000  # in one image's file; the largest published has a few thousand


class Phrase(NamedTuple):
    start: int  # where it stands in its caption's text
    end: int
    boxes: list[Box]


class BoxedCaption(NamedTuple):
    text: str
    phrases: list[Phrase]


def read_boxes(path: Path, examples: Sequence[Example]) -> list[list[BoxedCaption]]:
    """For each image, those of its captions that are annotated. `shapes` needs no file."""
    if path.name == "shapes" and not (path / "Sentences").exists():
        return [[_in_scene(example.id, text) for text in example.captions] for example in examples]
    with _annotations(path) as root:
        return [_in_entities(root, example) for example in examples]


def _in_scene(photo: str, caption: str) -> BoxedCaption:
    phrases = []
    for colour, shape, (left, top, right, bottom) in scene(photo):
        if found := re.search(f"a {colour} {shape}", caption, re.IGNORECASE):
            box = (left / SIDE, top / SIDE, (right + 1) / SIDE, (bottom + 1) / SIDE)
            phrases.append(Phrase(*found.span(), [box]))
    return BoxedCaption(caption, phrases)


@contextmanager
def _annotations(path: Path) -> Iterator[Place]:
    if path.is_dir():
        yield _root(path, path)
    elif zipfile.is_zipfile(path):
        with _blamed_on(path):
            archive = zipfile.ZipFile(path)
        with archive:
            yield _root(zipfile.Path(archive), path)
    else:
        raise SatError(
            f"There is no folder or whole zip file at {path}. --boxes takes Flickr30k Entities' "
            "annotations.zip, that file unpacked, or the word shapes."
        )


def _root(top: Place, path: Path) -> Place:
    """Where the two folders are: at the top, or in the one that unpacking made."""
    places: list[Place] = [top, *top.iterdir()]
    for place in places:
        if (place / "Sentences").exists() and (place / "Annotations").exists():
            return place
    raise SatError(
        f"{path} lacks the folders Sentences and Annotations. Give Flickr30k Entities' "
        "annotations.zip, or the folder that it unpacks to."
    )


def _in_entities(root: Place, example: Example) -> list[BoxedCaption]:
    number = PurePosixPath(example.id).stem.split("_")[0]  # Flickr8k's 123_abc.jpg is 123
    sentences, regions = root / f"Sentences/{number}.txt", root / f"Annotations/{number}.xml"
    if not sentences.exists():
        return []
    with _blamed_on(regions):
        boxes = _boxes_by_thing(ElementTree.fromstring(_read(regions)))
    with _blamed_on(sentences):
        lines = _read(sentences).decode("utf-8-sig").splitlines()
    own = {letters_of(caption) for caption in example.captions}
    captions = [_parsed(line, boxes) for line in lines]
    return [caption for caption in captions if letters_of(caption.text) in own]


def _boxes_by_thing(annotation: ElementTree.Element) -> dict[str, list[Box]]:
    width, height = (_number(annotation, f"size/{side}") for side in ("width", "height"))
    boxes: dict[str, list[Box]] = {}
    for thing in annotation.iterfind("object[bndbox]"):
        edges = ("xmin", "ymin", "xmax", "ymax")
        left, top, right, bottom = (_number(thing, f"bndbox/{edge}") for edge in edges)
        # Pixels count from 1, and the last one is inside.
        box = ((left - 1) / width, (top - 1) / height, right / width, bottom / height)
        for name in thing.iterfind("name"):
            boxes.setdefault((name.text or "").strip(), []).append(box)
    return boxes


def _number(element: ElementTree.Element, name: str) -> int:
    if (text := element.findtext(name)) is None:
        raise ValueError(f"it has no {name}")
    return int(text)


def _parsed(line: str, boxes: dict[str, list[Box]]) -> BoxedCaption:
    text, *rest = _PHRASE.split(line)
    phrases = []
    for thing, words, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if thing in boxes:
            phrases.append(Phrase(len(text), len(text + words), boxes[thing]))
        text += words + after
    return BoxedCaption(text, phrases)


def _read(place: Place) -> bytes:
    with place.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ValueError(f"it is over {_MOST_BYTES:,} bytes")
    return content


@contextmanager
def _blamed_on(place: Place) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise SatError(f"{place} is missing. Get the annotations again.") from None
    except (ValueError, ZeroDivisionError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise SatError(f"{place} is damaged ({error}). Get the annotations again.") from None
