"""Rows from a text file beside each photo: a.txt or a.jpg.txt, with a caption on each line."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from show_attend_tell.data.names import PhotoIndex
from show_attend_tell.data.photos import is_photo_name
from show_attend_tell.data.records import Record, Row
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, note, some


def find_sidecars(root: Path, files: Sequence[str]) -> dict[str, str]:
    """Each text file that belongs to a photo, with that photo."""
    texts = [file for file in files if file.lower().endswith(".txt")]
    index = PhotoIndex(Record(file) for file in files if is_photo_name(file))
    pairs: dict[str, str] = {}
    for text in texts:
        photos = [photo.image for photo in index.described_by(text)]
        if len(photos) > 1:
            raise SatError(
                f"{root / text} could belong to {' or '.join(photos)}. "
                f"Remove one of the photos, or give each a file such as {photos[0]}.txt."
            )
        if photos:
            pairs[text] = photos[0]
    if pairs and (alone := [text for text in texts if text not in pairs]):
        note(f"Passed over {len(alone):,} text files that have no photo: {some(alone)}.")
    return pairs


def sidecar_rows(root: Path, sidecars: dict[str, str]) -> Iterator[Row]:
    for text, photo in sidecars.items():
        yield Row(text, photo, read_text(root / text).split("\n"))
