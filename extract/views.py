"""The augmented views of a training image that `--augment` stores."""

import random

from PIL import Image

AUGMENTATIONS = {"crop": ("crop-1", "crop-2")}
# --augment does not offer flips and rotations, because they can make a caption false. They are only
# applied to new images in a cache that already stores them for its other images.
_TRANSPOSED = {
    "mirror": Image.Transpose.FLIP_LEFT_RIGHT,
    "turn-90": Image.Transpose.ROTATE_90,
    "turn-180": Image.Transpose.ROTATE_180,
    "turn-270": Image.Transpose.ROTATE_270,
}
# The range for the fraction of the width and height that a random crop keeps. Smaller crops would
# cut off objects that the captions mention.
_CROPPED_SIDE = (0.75, 0.95)


def view_of(image: Image.Image, view: str | None, sha256: str) -> Image.Image:
    """Apply the augmentation named `view` to an image. With None, return the image unchanged."""
    if view is None:
        return image
    if view in _TRANSPOSED:
        return image.transpose(_TRANSPOSED[view])
    return image.crop(_crop_box(image.size, view, sha256))


def view_size(image_size: tuple[int, int], view: str | None, sha256: str) -> tuple[int, int]:
    """Return an image's (width, height) after the random crop named `view`, without decoding it."""
    left, top, right, bottom = _crop_box(image_size, view, sha256) if view else (0, 0, *image_size)
    return right - left, bottom - top


def _crop_box(image_size: tuple[int, int], view: str, sha256: str) -> tuple[int, int, int, int]:
    """Choose a random crop box, seeded by the image's hash so that it is the same every time."""
    draw = random.Random(view + sha256)
    width, height = (round(side * draw.uniform(*_CROPPED_SIDE)) for side in image_size)
    left, top = draw.randint(0, image_size[0] - width), draw.randint(0, image_size[1] - height)
    return left, top, left + width, top + height
