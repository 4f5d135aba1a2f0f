"""Reads image files as a viewer shows them: upright, 8-bit RGB, with transparent areas white."""

import hashlib
import io
import math
import posixpath
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from show_attend_tell.data.deep_images import SCALING, Bands, Converted, is_transparency, to_8_bits
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.copies import GREY_SIDE, THUMBNAIL_SIDE, perceptual_hash

MAX_PIXELS = 120_000_000
MAX_IMAGE_BYTES = 500_000_000
_MAX_DECODED_BYTES = 1_000_000_000
# The accepted image formats. Formats that Pillow decodes by running an external program, such as
# EPS, are deliberately left out.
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
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"ftyphe", b"ftypmif1", b"ftypmsf1")
# Maps each EXIF orientation value to the operation that turns the image upright.
_TRANSPOSES: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODER_ERRORS = (
    *(OSError, EOFError, SyntaxError, RuntimeError, struct.error),
    *(ValueError, TypeError, LookupError, ArithmeticError),
)

ImageSource = Path | bytes | IO[bytes]


class BadImageError(SatError):
    """Raised for an image that cannot be read."""


class ImageFacts(NamedTuple):
    sha256: str
    file_size: int
    width: int
    height: int


class Scan(NamedTuple):
    """The results of decoding an image: its perceptual hash, and how it was converted to 8 bits.

    `adjustment` and `scaling` are copied from `Converted`, which describes them.
    """

    perceptual_hash: str
    adjustment: str
    scaling: str | None


class _OpenImage(NamedTuple):
    file: io.BufferedReader | io.BytesIO
    size: tuple[int, int]  # (width, height) after applying the EXIF orientation
    decode: Callable[[], Converted]


def is_image_name(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES


def load_image(
    source: ImageSource,
    name: str | None = None,
    side: int | None = None,
    scaling: str | None = None,
) -> Image.Image:
    """Decode an image to upright 8-bit RGB, with transparent areas filled in white.

    `name` is what error messages call an image that has no path. With `side`, a large JPEG is
    decoded at a reduced size, with a width and height of at least `side` pixels.

    `scaling` names the rule by which a model's training images were converted to 8 bits
    (`Encoding.scaling`). An image is refused if that rule would have converted it differently.
    """
    with _open(source, name, side) as opened:
        return _as_rgb(opened.decode(), scaling)


def as_viewed(image: Image.Image, scaling: str | None = None) -> Image.Image:
    """Convert an open Pillow image to upright 8-bit RGB, as `load_image` does for a file."""
    with _reporting_errors("The image"):
        return _as_rgb(_from_pillow(image), scaling)


def scan_image(source: ImageSource, name: str | None = None) -> Scan:
    """Decode an image to compute its perceptual hash. This also detects a truncated file."""
    with _open(source, name) as opened:
        converted = opened.decode()
        image = _as_rgb(converted, None)
    # Shrink the image by an integer factor first, which makes the two resizes below faster.
    small = image.reduce(max(1, min(image.size) // (4 * GREY_SIDE)))
    thumbnail = small.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BICUBIC)
    grey = small.convert("L").resize((GREY_SIDE, GREY_SIDE), Image.Resampling.BOX)
    image_hash = perceptual_hash(np.asarray(image), np.asarray(thumbnail), np.asarray(grey))
    return Scan(image_hash, converted.adjustment, converted.scaling)


def inspect_image(source: ImageSource, name: str | None = None) -> ImageFacts:
    """Return an image file's SHA-256, length and upright size, without decoding it."""
    with _open(source, name) as (file, size, _):
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return ImageFacts(digest, file.seek(0, io.SEEK_END), *size)


def _as_rgb(converted: Converted, scaling: str | None) -> Image.Image:
    if converted.scaling and scaling not in (None, SCALING):
        raise ValueError(
            "it has more than 8 bits or extra bands, and this model was trained when such images "
            "were scaled by another rule. Save it as an 8-bit image, or run sat-extract and "
            "sat-train again"
        )
    image = converted.image
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _open(source: ImageSource, name: str | None, side: int | None = None) -> Iterator[_OpenImage]:
    """Read an image's header, and refuse an image that is too large to decode."""
    name = name or (str(source) if isinstance(source, Path) else "The image")
    # Give Pillow an open file. Given a path, it would memory-map a rotated TIFF with the wrong
    # width.
    with _reporting_errors(name), _as_file(source) as file:
        if file.seek(0, io.SEEK_END) > MAX_IMAGE_BYTES:
            raise BadImageError(f"{name} is over {MAX_IMAGE_BYTES // 10**6} MB. Scale it down.")
        file.seek(0)
        header = file.read(26)
        opened = _open_deep_tiff(file) if header.startswith(_TIFF_STARTS) else None
        opened = opened or _open_with_pillow(file, header, name, side)
        if math.prod(opened.size) > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield opened


def _open_deep_tiff(file: io.BufferedReader | io.BytesIO) -> _OpenImage | None:
    from show_attend_tell.data.tiff import deep_page, read_bands

    if (page := deep_page(file)) is None:
        return None
    if page.nbytes > _MAX_DECODED_BYTES:
        raise ValueError(
            f"its decoded pixels would take over {_MAX_DECODED_BYTES // 10**6:,} MB of memory. "
            "Scale it down"
        )
    orientation = page.tags.valueof(ExifTags.Base.Orientation)
    size = _upright_size((page.imagewidth, page.imagelength), orientation)
    return _OpenImage(file, size, lambda: _upright(to_8_bits(read_bands(page)), orientation))


def _open_with_pillow(
    file: io.BufferedReader | io.BytesIO, header: bytes, name: str, side: int | None
) -> _OpenImage:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(file, formats=_allowed_formats(header, name))
    # Check the size before reading the EXIF data, because for a PNG that decodes the whole image.
    if math.prod(image.size) > MAX_PIXELS:
        raise Image.DecompressionBombError
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    # For a TIFF, the size that Pillow reports already accounts for the EXIF orientation.
    size = image.size if image.format == "TIFF" else _upright_size(image.size, orientation)

    def decode() -> Converted:
        # Pillow keeps only 8 bits of a 16-bit PNG that has colour or alpha, so use another decoder.
        # Header bytes 24 and 25 hold the PNG's bit depth and colour type.
        if image.format == "PNG" and header[24] == 16 and header[25] != 0:
            return _upright(to_8_bits(_png_bands(file)), orientation)
        if side:
            image.draft(None, (side, side))
        return _from_pillow(image)

    return _OpenImage(file, size, decode)


def _png_bands(file: IO[bytes]) -> Bands:
    from imagecodecs import png_decode

    file.seek(0)
    values = png_decode(file.read())
    return Bands(values, alpha={2: 1, 4: 3}.get(values.shape[2]))


def _from_pillow(image: Image.Image) -> Converted:
    tags = dict(image.tag_v2) if isinstance(image, TiffImageFile) else {}
    image.load()  # loading a TIFF also turns it upright and removes its orientation tag
    converted = Converted(image)
    # Scale float and 16- or 32-bit images here, because Pillow's convert() would clip them at 255.
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)[..., None]
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
            # Pillow may hold 16-bit pixels as big-endian or as int32. Convert to plain uint16.
            values = values.astype(np.uint16)
        bits = 12 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else None
        white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        converted = to_8_bits(Bands(values, bits, white_is_zero))
    elif tags and image.mode == "RGBA" and not is_transparency(np.asarray(image)[..., 3], None):
        converted = to_8_bits(Bands(np.asarray(image)))
    return _upright(converted, image.getexif().get(ExifTags.Base.Orientation))


def _upright(converted: Converted, orientation: object) -> Converted:
    """Rotate or flip an image according to its EXIF orientation.

    `ImageOps.exif_transpose` is not used, because it fails if an EXIF tag has the wrong data type.
    """
    if orientation not in _TRANSPOSES:
        return converted
    image = converted.image.transpose(_TRANSPOSES[orientation])
    # Drop the EXIF data, so that the image is never rotated twice.
    image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return converted._replace(image=image)


def _upright_size(size: tuple[int, int], orientation: object) -> tuple[int, int]:
    return size[::-1] if orientation in (5, 6, 7, 8) else size


@contextmanager
def _reporting_errors(name: str) -> Iterator[None]:
    """Turn the errors that decoders raise for bad files into a `BadImageError`."""
    try:
        yield
    except Image.DecompressionBombError:
        raise BadImageError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise BadImageError(f"{name} is not an image in a known format, such as JPEG.") from None
    except _DECODER_ERRORS as error:
        reason = str(getattr(error, "strerror", None) or error).strip()
        raise BadImageError(f"{name} cannot be read: {reason}.") from None


def _allowed_formats(header: bytes, name: str) -> list[str]:
    """Return the formats that Pillow may try. The HEIF plugin is loaded only when it is needed."""
    Image.init()
    if "HEIF" not in Image.OPEN and header[4:].startswith(_HEIF_BRANDS):
        try:
            import pillow_heif
        except ImportError:
            raise BadImageError(
                f"{name} is HEIC, an image format that needs an extra package. To read it: pip "
                "install pillow-heif"
            ) from None
        pillow_heif.register_heif_opener()
    return [kind for kind in _SUFFIXES if kind in Image.OPEN]


def _as_file(source: ImageSource) -> io.BufferedReader | io.BytesIO:
    if isinstance(source, Path):
        return source.open("rb")
    return io.BytesIO(source if isinstance(source, bytes) else source.read(MAX_IMAGE_BYTES + 1))
