"""The further views of a training image that `--augment` stores."""

import random

from PIL import Image

AUGMENTATIONS = {
    "crop": ("crop-1", "crop-2"),
    "turn": ("turn-90", "turn-180", "turn-270"),
}
_TRANSPOSED = {
    "mirror": Image.Transpose.FLIP_LEFT_RIGHT,
    "turn-90": Image.Transpose.ROTATE_90,
    "turn-180": Image.Transpose.ROTATE_180,
    "turn-270": Image.Transpose.ROTATE_270,
}
_CROPPED_SIDE = (0.75, 0.95)  # as a share of the image's. Less would cut off what captions name.


def keeps_sides(view: str) -> bool:
    return view not in _TRANSPOSED


def view_of(photo: Image.Image, view: str, sha256: str) -> Image.Image:
    """A crop is drawn from the image's hash, so that it is the same whenever it is encoded."""
    if view in _TRANSPOSED:
        return photo.transpose(_TRANSPOSED[view])
    draw = random.Random(view + sha256)
    width, height = (round(side * draw.uniform(*_CROPPED_SIDE)) for side in photo.size)
    left, top = draw.randint(0, photo.width - width), draw.randint(0, photo.height - height)
    return photo.crop((left, top, left + width, top + height))
