"""Reading rows from sidecar files: a.txt or a.jpg.txt for a.jpg, with a caption on each line."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from show_attend_tell.data.formats.rows import Row
from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.names import ImageIndex
from show_attend_tell.shared.messages import SatError, first_few, note

Sidecars = dict[str, str]  # maps the path of a text file to the path of its image

_EMPTY_LINES = re.compile(r"\s*\n\s*\n\s*")
_NEXT_SENTENCE = re.compile(r"\w\w[.!?] +[A-ZÀ-ÞА-Я]|[。！？]\w")


def find_sidecars(
    root: Path,
    texts: Sequence[str],
    images: Sequence[str],
    find_images: Callable[[ImageIndex, str], list[str]] = ImageIndex.described_by,
) -> Sidecars:
    """Return a dict that maps each .txt caption file in `texts` to its image in `images`.

    The paths in `texts` are relative to `root`.
    """
    index = ImageIndex(filter(is_image_name, images))
    found = {text: find_images(index, text) for text in texts if text.lower().endswith(".txt")}
    taken = {matches[0] for matches in found.values() if len(matches) == 1}
    pairs = {}
    for text, matches in found.items():
        names = [name for name in matches if name not in taken] or matches
        if len(names) > 1:
            raise SatError(
                f"{root / text} could belong to {' or '.join(names[:3])}. "
                f"Remove one of the images, or give each a file such as {names[0]}.txt."
            )
        if names:
            pairs[text] = names[0]
    if pairs and (alone := [text for text in found if text not in pairs]):
        note(f"Skipped {len(alone):,} text files that have no image: {first_few(alone)}.")
    return pairs


def sidecar_rows(sidecars: Sidecars, read: Callable[[str], str]) -> Iterator[Row]:
    """Yield a row for each .txt caption file, with one caption for each of its lines.

    Blank lines may instead separate the paragraphs of one long caption. The paragraphs are joined
    if at least half of the files with blank lines have a line of several sentences.
    """
    # If a.txt and a.jpg.txt have the same text, only one of them is read.
    files = {(image, read(name).strip()): name for name, image in sidecars.items()}
    spaced = [(name, text) for (_, text), name in files.items() if _EMPTY_LINES.search(text)]
    paragraphs = 2 * sum(bool(_NEXT_SENTENCE.search(text)) for _, text in spaced) >= len(spaced)
    if spaced:
        meaning = "the paragraphs of one caption" if paragraphs else "one caption from the next"
        note(f"In {first_few(dict(spaced))}, an empty line is taken to separate {meaning}.")
    for (image, text), name in files.items():
        lines = (_EMPTY_LINES.sub(" ", text) if paragraphs else text).split("\n")
        yield Row.from_layout(name, image, lines)
