"""The one way in which a photo is read: as a viewer shows it."""

import functools
import hashlib
import io
import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from show_attend_tell.data.formats.parquet import PhotoCursor, Table, identity
from show_attend_tell.data.records import Record
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Entry, Source

MAX_PIXELS = 120_000_000
MAX_PHOTO_BYTES = 500_000_000
# Leaves out the formats for which Pillow would start another program.
_SUFFIXES = {
    "JPEG": ".jpg .jpeg .jpe .jfif .jif .pjpeg .pjp .mpo",
    "PNG": ".png .apng",
    "WEBP": ".webp",
    "GIF": ".gif",
    "BMP": ".bmp",
    "TIFF": ".tif .tiff",
    "PPM": ".ppm .pgm .pbm .pnm",
    "AVIF": ".avif",
    "HEIF": ".heic .heif .hif",
}
PHOTO_SUFFIXES = {suffix for suffixes in _SUFFIXES.values() for suffix in suffixes.split()}

PhotoFile = Path | bytes | IO[bytes]

register_heif_opener()


class BadPhotoError(SatError):
    """A photo that cannot be read."""


class PhotoFacts(NamedTuple):
    sha256: str
    file_size: int
    width: int
    height: int


def is_photo_name(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in PHOTO_SUFFIXES


def load_photo(photo: PhotoFile, name: str | None = None, side: int | None = None) -> Image.Image:
    """`name` is what an error calls a photo that has no path.

    A JPEG is decoded at a half to an eighth of its size, if that leaves `side` pixels each way.
    """
    with _opened(photo, name) as (image, _):
        if side:
            image.draft(None, (side, side))
        return as_viewed(image)


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright, 8-bit RGB, and over white where it is transparent."""
    bits = image.tag_v2.get(ExifTags.Base.BitsPerSample) if isinstance(image, TiffImageFile) else 0
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        image = _from_fractions(image)
    elif image.mode.startswith("I"):  # deep grey, which convert() would clip to white
        surplus = 4 if bits == (12,) else 8
        image = Image.fromarray((np.asarray(image) >> surplus).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def inspect_photo(photo: PhotoFile, name: str | None = None) -> PhotoFacts:
    """A photo's hash and upright size, from its header alone."""
    with _opened(photo, name) as (image, file):
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        # Pillow has already turned a TIFF's size.
        width, height = image.size[::-1] if turned and image.format != "TIFF" else image.size
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return PhotoFacts(digest, file.seek(0, io.SEEK_END), width, height)


def _from_fractions(image: Image.Image) -> Image.Image:
    """Viewers show floating-point pixels from 0, black, to 1, white."""
    levels = np.rint(np.asarray(image) * 255)
    if not ((levels >= 0) & (levels <= 255)).all():
        raise ValueError("its floating-point pixels are not all from 0 to 1. Save it with 8 bits")
    return Image.fromarray(levels.astype(np.uint8))


@contextmanager
def _opened(
    photo: PhotoFile, name: str | None
) -> Iterator[tuple[Image.Image, io.BufferedReader | io.BytesIO]]:
    name = name or (str(photo) if isinstance(photo, Path) else "The photo")
    try:
        # Given a path instead, Pillow would map a rotated TIFF's pixels with the wrong width.
        with _as_file(photo) as file:
            if file.seek(0, io.SEEK_END) > MAX_PHOTO_BYTES:
                raise BadPhotoError(f"{name} is over {MAX_PHOTO_BYTES // 10**6} MB. Scale it down.")
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(file, formats=tuple(_SUFFIXES))
            with image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                if image.format == "TIFF" and image.mode == "I":
                    raise ValueError("its pixels are signed or of 32 bits. Save it with 8 bits")
                yield image, file
    except Image.DecompressionBombError:
        raise BadPhotoError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise BadPhotoError(f"{name} is not a photo in a known format, such as JPEG.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # damaged files
        reason = str(getattr(error, "strerror", None) or error).strip()
        raise BadPhotoError(f"{name} cannot be read: {reason}.") from None


def _as_file(photo: PhotoFile) -> io.BufferedReader | io.BytesIO:
    if isinstance(photo, Path):
        return photo.open("rb")
    return io.BytesIO(photo if isinstance(photo, bytes) else photo.read(MAX_PHOTO_BYTES + 1))


class PhotoFiles:
    """Quick when it is asked in the order of a `Collection`."""

    def __init__(self, root: Path) -> None:
        self._root, self._cursor = root, PhotoCursor()

    def has(self, record: Record) -> bool:
        return record.stored is not None or (self._root / record.image).is_file()

    def fetch(self, record: Record) -> tuple[PhotoFile, str]:
        """The arguments of `load_photo`: the file, and what an error calls it."""
        if record.stored is None:
            return self._root / record.image, str(self._root / record.image)
        table, row, _ = record.stored
        return self._cursor.read(table, row), f"{record.image} (row {row + 1:,} of {table})"


_CURSOR = PhotoCursor()


def load_cached_photo(source: Source, entry: Entry) -> Image.Image | None:
    """The photo, from its folder or Parquet file, or None if it is gone or has changed.

    Rows that are asked for in the cache's order cost one pass over a Parquet file.
    """
    if source.photo_root is not None:
        path = Path(source.photo_root, entry.image_id)
        with suppress(SatError):
            if inspect_photo(path).sha256 == entry.sha256:
                return load_photo(path)
    # A file that is named for the split most likely has it, which spares hashing the others.
    for table in sorted(map(Path, source.photo_tables), key=lambda t: entry.split not in t.name):
        with suppress(SatError, OSError):
            if (row := _rows_by_hash(identity(table)).get(entry.sha256)) is not None:
                return load_photo(_CURSOR.read(table, row))
    return None


@functools.lru_cache(maxsize=4096)
def _rows_by_hash(file: tuple[Path, int, int]) -> dict[str, int]:
    rows: dict[str, int] = {}
    with suppress(SatError):  # so that a damaged file is not read again for every photo
        for row, photo in enumerate(Table(file[0]).photos()):
            if photo is not None:
                rows.setdefault(hashlib.sha256(photo).hexdigest(), row)
    return rows
