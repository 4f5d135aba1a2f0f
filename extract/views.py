"""The augmented views of a training image that `--augment` stores."""

import random

from PIL import Image

AUGMENTATIONS = {"crop": ("crop-1", "crop-2")}
# No flag adds these views, because they can make a caption false. A cache that already has them
# still gets them for new images, so that it stays complete.
_TRANSPOSED = {
    "mirror": Image.Transpose.FLIP_LEFT_RIGHT,
    "turn-90": Image.Transpose.ROTATE_90,
    "turn-180": Image.Transpose.ROTATE_180,
    "turn-270": Image.Transpose.ROTATE_270,
}
# The share of each side that a crop keeps. A smaller crop would cut off what captions mention.
_CROPPED_SIDE = (0.75, 0.95)


def view_of(image: Image.Image, view: str | None, sha256: str) -> Image.Image:
    """Return a view of the image, or the image itself if `view` is None."""
    if view is None:
        return image
    if view in _TRANSPOSED:
        return image.transpose(_TRANSPOSED[view])
    return image.crop(_crop_box(image.size, view, sha256))


def view_size(image_size: tuple[int, int], view: str | None, sha256: str) -> tuple[int, int]:
    """Return the (width, height) of a plain or cropped view, without decoding the image."""
    left, top, right, bottom = _crop_box(image_size, view, sha256) if view else (0, 0, *image_size)
    return right - left, bottom - top


def _crop_box(image_size: tuple[int, int], view: str, sha256: str) -> tuple[int, int, int, int]:
    """Draw a crop, seeded by the image's hash so that it is the same in every extraction."""
    draw = random.Random(view + sha256)
    width, height = (round(side * draw.uniform(*_CROPPED_SIDE)) for side in image_size)
    left, top = draw.randint(0, image_size[0] - width), draw.randint(0, image_size[1] - height)
    return left, top, left + width, top + height
