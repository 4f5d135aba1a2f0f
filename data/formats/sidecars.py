"""Rows from a text file for each image: a.txt or a.jpg.txt, with a caption on each line."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.names import ImageIndex
from show_attend_tell.data.records import Record, Row
from show_attend_tell.shared.messages import SatError, first_few, note

Sidecars = dict[str, str]  # each text file that belongs to an image, with that image

_EMPTY_LINES = re.compile(r"\s*\n\s*\n\s*")
_NEXT_SENTENCE = re.compile(r"\w\w[.!?] +[A-ZÀ-ÞА-Я]|[。！？]\w")


def find_sidecars(
    root: Path,
    texts: Sequence[str],
    photos: Sequence[str],
    way: Callable[[ImageIndex, str], list[Record]] = ImageIndex.described_by,
) -> Sidecars:
    """Pair the .txt files among `texts`, which lie under `root`, with the images among `photos`."""
    index = ImageIndex(Record(file) for file in photos if is_image_name(file))
    found = {text: way(index, text) for text in texts if text.lower().endswith(".txt")}
    taken = {matches[0].image for matches in found.values() if len(matches) == 1}
    pairs = {}
    for text, matches in found.items():
        names = [photo.image for photo in matches]
        names = [name for name in names if name not in taken] or names
        if len(names) > 1:
            raise SatError(
                f"{root / text} could belong to {' or '.join(names[:3])}. "
                f"Remove one of the images, or give each a file such as {names[0]}.txt."
            )
        if names:
            pairs[text] = names[0]
    if pairs and (alone := [text for text in found if text not in pairs]):
        note(f"Passed over {len(alone):,} text files that have no image: {first_few(alone)}.")
    return pairs


def sidecar_rows(sidecars: Sidecars, read: Callable[[str], str]) -> Iterator[Row]:
    """An empty line parts the paragraphs of a description, or captions of one sentence each."""
    texts = {name: read(name).strip() for name in sidecars}
    spaced = [name for name, text in texts.items() if _EMPTY_LINES.search(text)]
    long = [name for name in spaced if _NEXT_SENTENCE.search(texts[name])]
    paragraphs = 2 * len(long) >= len(spaced)
    if spaced:
        meaning = "paragraphs of one caption" if paragraphs else "separate captions"
        note(f"Empty lines are taken to part {meaning}, in {first_few(spaced)}.")
    for name, text in texts.items():
        lines = (_EMPTY_LINES.sub(" ", text) if paragraphs else text).split("\n")
        yield Row(name, sidecars[name], lines, listed=True)
