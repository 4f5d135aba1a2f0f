"""The built-in data set: seeded scenes of one to three coloured shapes, named left to right."""

import io
import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from show_attend_tell.shared.examples import Example, ExampleImage
from show_attend_tell.shared.files import write_bytes

SIDE = 224
SPLIT_SIZES = {"train": 1000, "val": 100, "test": 100}
COLOURS = {
    "red": (220, 40, 40),
    "green": (30, 160, 60),
    "blue": (40, 80, 220),
    "yellow": (240, 210, 30),
    "black": (20, 20, 20),
}
SHAPES = ("circle", "square", "triangle", "cross")
_WORDINGS = (
    "{}.",
    "There is {}.",
    "A picture of {}.",
    "The scene shows {}.",
    "{} on a plain background.",
)


class Thing(NamedTuple):
    colour: str
    shape: str
    box: tuple[int, int, int, int]  # left, top, right, bottom


def scene(name: str) -> list[Thing]:
    """Generate the shapes of a synthetic image, from left to right, using its name as the seed.

    Each shape has a different colour.
    """
    draw = random.Random(name)
    lanes = sorted(draw.sample(range(3), draw.randint(1, 3)))
    things = []
    for lane, colour in zip(lanes, draw.sample(sorted(COLOURS), len(lanes)), strict=True):
        size = draw.randint(44, 62)
        left = lane * SIDE // 3 + draw.randint(3, SIDE // 3 - size - 3)
        top = draw.randint(3, SIDE - size - 3)
        things.append(Thing(colour, draw.choice(SHAPES), (left, top, left + size, top + size)))
    return things


def make_shapes(root: Path, limit: int | None) -> list[Example]:
    """Return the data set's examples, and save in `root` any image that is not there yet."""
    examples = []
    for split, size in SPLIT_SIZES.items():
        for name in [f"{split}-{number:04}.png" for number in range(size)][:limit]:
            things = scene(name)
            if not (root / name).exists():
                paint(things).save(png := io.BytesIO(), "PNG")
                write_bytes(root / name, png.getvalue())
            listing = " and ".join(f"a {thing.colour} {thing.shape}" for thing in things)
            captions = [wording.format(listing).capitalize() for wording in _WORDINGS]
            examples.append(Example(name, (ExampleImage(name),), tuple(captions), split))
    return examples


def paint(things: list[Thing], size: tuple[int, int] = (SIDE, SIDE)) -> Image.Image:
    image = Image.new("RGB", size, (235, 235, 230))
    pen = ImageDraw.Draw(image)
    for colour, shape, box in things:
        left, top, right, bottom = box
        fill, third = COLOURS[colour], (right - left) / 3
        if shape == "circle":
            pen.ellipse(box, fill)
        elif shape == "square":
            pen.rectangle(box, fill)
        elif shape == "triangle":
            pen.polygon([(left, bottom), ((left + right) / 2, top), (right, bottom)], fill)
        else:
            pen.rectangle((left + third, top, right - third, bottom), fill)
            pen.rectangle((left, top + third, right, bottom - third), fill)
    return image
