"""The one way in which an image is read: as a viewer shows it."""

import hashlib
import io
import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import TiffImageFile

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.copies import THUMBNAIL, perceptual_hash

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 500_000_000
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
IMAGE_SUFFIXES = {suffix for suffixes in _SUFFIXES.values() for suffix in suffixes.split()}
_HEIF_BRANDS = (b"ftyphe", b"ftypmif1", b"ftypmsf1")
_TURNS: dict[object, Image.Transpose] = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

ImageSource = Path | bytes | IO[bytes]


class BadImageError(SatError):
    """An image that cannot be read."""


class ImageFacts(NamedTuple):
    sha256: str
    file_size: int
    width: int
    height: int


def is_image_name(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES


def load_image(photo: ImageSource, name: str | None = None, side: int | None = None) -> Image.Image:
    """`name` is what an error calls an image that has no path.

    A JPEG is decoded at a half to an eighth of its size, if that leaves `side` pixels each way.
    """
    with _opened(photo, name) as (image, file):
        if side:
            image.draft(None, (side, side))
        return as_viewed(_with_low_bytes(image, file))


def hash_image(photo: ImageSource, name: str | None = None) -> str:
    """Its perceptual hash. Decoding it also finds a file that is cut short."""
    size, smooth = (THUMBNAIL, THUMBNAIL), Image.Resampling.BICUBIC
    with _opened(photo, name) as (image, file):
        if isinstance(image, JpegImageFile) and (draft := image.draft(None, size)):
            image = image.resize(size, smooth, box=draft[1])
        thumbnail = as_viewed(_with_low_bytes(image, file)).resize(size, smooth)
    return perceptual_hash(np.asarray(thumbnail))


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright, 8-bit RGB, and over white where it is transparent."""
    bits = image.tag_v2.get(ExifTags.Base.BitsPerSample) if isinstance(image, TiffImageFile) else 0
    image = _upright(image)
    if image.mode == "F":
        image = _from_fractions(image)
    elif image.mode.startswith("I"):  # deep grey, which convert() would clip to white
        image = _from_deep(np.asarray(image), 12 if bits == (12,) else None)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def inspect_image(photo: ImageSource, name: str | None = None) -> ImageFacts:
    """An image's hash and upright size, from its header alone."""
    with _opened(photo, name) as (image, file):
        turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        # Pillow has already turned a TIFF's size.
        width, height = image.size[::-1] if turned and image.format != "TIFF" else image.size
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return ImageFacts(digest, file.seek(0, io.SEEK_END), width, height)


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also writes the tags again, which fails if any is mistyped."""
    image.load()  # which turns a TIFF
    if (turn := _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))) is None:
        return image
    turned = image.transpose(turn)
    # Without its orientation, so that it is never turned twice.
    turned.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return turned


def _from_deep(levels: NDArray[Any], bits: int | None = None) -> Image.Image:
    """Sensors give 10, 12 or 14 bits in files of 16, and the brightest pixel tells how many."""
    if bits is None:
        low = levels & 255
        widened = (low == levels >> 8).all() or not low.any()  # from 8 bits to all 16
        bits = 16 if widened else next((n for n in (8, 10, 12, 14) if levels.max() < 2**n), 16)
    return Image.fromarray((levels >> bits - 8).clip(0, 255).astype(np.uint8))


def _with_low_bytes(image: Image.Image, file: IO[bytes]) -> Image.Image:
    """Of 16-bit colour Pillow keeps only the high bytes, which 12 bits leave nearly black."""
    tiles = getattr(image, "tile", None)
    if not (image.mode == "RGB" and tiles and "RGB;16" in str(tiles[0].args)):
        return image
    # Told that the bytes are in the other order, it keeps the low ones.
    other = "RGB;16L" if "RGB;16B" in str(tiles[0].args) else "RGB;16B"
    with Image.open(file, formats=[str(image.format)]) as low:
        low.tile = [
            tile._replace(args=other if isinstance(tile.args, str) else (other, *tile.args[1:]))
            for tile in tiles
        ]
        low_bytes, high_bytes = (np.asarray(_upright(x)) for x in (low, image))
    return _from_deep(high_bytes.astype(np.uint16) << 8 | low_bytes)


def _from_fractions(image: Image.Image) -> Image.Image:
    """Viewers show floating-point pixels from 0, black, to 1, white."""
    levels = np.rint(np.asarray(image) * 255)
    if not ((levels >= 0) & (levels <= 255)).all():
        raise ValueError("its floating-point pixels are not all from 0 to 1. Save it with 8 bits")
    return Image.fromarray(levels.astype(np.uint8))


@contextmanager
def _opened(
    photo: ImageSource, name: str | None
) -> Iterator[tuple[Image.Image, io.BufferedReader | io.BytesIO]]:
    name = name or (str(photo) if isinstance(photo, Path) else "The image")
    try:
        # Given a path instead, Pillow would map a rotated TIFF's pixels with the wrong width.
        with _as_file(photo) as file:
            if file.seek(0, io.SEEK_END) > MAX_IMAGE_BYTES:
                raise BadImageError(f"{name} is over {MAX_IMAGE_BYTES // 10**6} MB. Scale it down.")
            formats = _formats(file, name)
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(file, formats=formats)
            with image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                if image.format == "TIFF" and image.mode == "I":
                    raise ValueError("its pixels are signed or of 32 bits. Save it with 8 bits")
                yield image, file
    except Image.DecompressionBombError:
        raise BadImageError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise BadImageError(f"{name} is not an image in a known format, such as JPEG.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # damaged files
        reason = str(getattr(error, "strerror", None) or error).strip()
        raise BadImageError(f"{name} cannot be read: {reason}.") from None


def _formats(file: IO[bytes], name: str) -> list[str]:
    """Those that Pillow may try. The HEIF plugin is loaded only for a file that needs it."""
    Image.init()
    file.seek(4)
    if "HEIF" not in Image.OPEN and file.read(8).startswith(_HEIF_BRANDS):
        try:
            import pillow_heif
        except ImportError:
            raise BadImageError(f"{name} is HEIC. To read it: pip install pillow-heif") from None
        pillow_heif.register_heif_opener()
    return [kind for kind in _SUFFIXES if kind in Image.OPEN]


def _as_file(photo: ImageSource) -> io.BufferedReader | io.BytesIO:
    if isinstance(photo, Path):
        return photo.open("rb")
    return io.BytesIO(photo if isinstance(photo, bytes) else photo.read(MAX_IMAGE_BYTES + 1))
