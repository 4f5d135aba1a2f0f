"""Rows from a text file beside each photo: a.txt or a.jpg.txt, with a caption on each line."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from show_attend_tell.data.names import loose
from show_attend_tell.data.photos import is_photo_name
from show_attend_tell.data.rows import Row
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, note, some


def find_sidecars(root: Path, files: Sequence[str]) -> dict[str, str]:
    """Each text file that belongs to a photo, with that photo."""
    texts = [file for file in files if file.lower().endswith(".txt")]
    # The exact spelling comes first, for where a.txt and A.txt are two files.
    by_name = {loose(file[:-4]): file for file in texts} | {file[:-4]: file for file in texts}
    pairs: dict[str, str] = {}
    for photo in filter(is_photo_name, files):
        stem = posixpath.splitext(photo)[0]
        names = (photo, stem, loose(photo), loose(stem))
        text = next((by_name[name] for name in names if name in by_name), None)
        if text is not None and pairs.setdefault(text, photo) != photo:
            raise SatError(
                f"{root / text} could belong to {pairs[text]} or {photo}. "
                f"Remove one of the photos, or give each a file such as {photo}.txt."
            )
    if pairs and (alone := [text for text in texts if text not in pairs]):
        note(f"Passed over {len(alone):,} text files that have no photo: {some(alone)}.")
    return pairs


def sidecar_rows(root: Path, sidecars: dict[str, str]) -> Iterator[Row]:
    for text, photo in sidecars.items():
        yield Row(text, photo, read_text(root / text).split("\n"))
