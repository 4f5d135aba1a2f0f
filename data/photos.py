"""The one way in which a photo is read: as a viewer shows it."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from show_attend_tell.shared.messages import SatError

MAX_PIXELS = 120_000_000
MAX_PHOTO_BYTES = 500_000_000
PHOTO_SUFFIXES = {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
# Leaves out the formats for which Pillow would start another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")


class BadPhotoError(SatError):
    """A photo that cannot be read."""


class PhotoFacts(NamedTuple):
    sha256: str
    file_size: int
    width: int
    height: int


def load_photo(path: Path) -> Image.Image:
    with _opened(path) as image:
        return as_viewed(image)


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright, 8-bit RGB, and over white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def inspect_photo(path: Path) -> PhotoFacts:
    """A photo's hash and upright size, from its header alone."""
    with _opened(path) as image, path.open("rb") as file:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size[::-1] if on_its_side else image.size
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return PhotoFacts(digest, file.tell(), width, height)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels. Scale it down."
    try:
        if path.stat().st_size > MAX_PHOTO_BYTES:
            raise BadPhotoError(f"{path} is over {MAX_PHOTO_BYTES // 10**6} MB. Scale it down.")
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=_FORMATS)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise BadPhotoError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise BadPhotoError(too_large) from None
    except UnidentifiedImageError:
        raise BadPhotoError(f"{path} is not a photo in a known format, such as JPEG.") from None
    except (OSError, SyntaxError, ValueError) as error:  # Pillow raises each for damaged files
        reason = getattr(error, "strerror", None) or error
        raise BadPhotoError(f"{path} cannot be read: {reason}.") from None
