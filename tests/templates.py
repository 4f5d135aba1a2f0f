"""Generated images that share a template but are all distinct. Each function takes a number."""

import functools
import random

import numpy as np
from PIL import Image, ImageDraw

OUTLINE = [
    (35, 15),
    (77, 15),
    (105, 35),
    (92, 50),
    (82, 42),
    (82, 100),
    (30, 100),
    (30, 42),
    (7, 35),
]


def photograph(seed, size=(301, 227)):
    """Return smooth random colours, which stand in for a photograph."""
    coarse = np.random.default_rng(seed).integers(256, size=(9, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size)


def shirt(number, colour=None):
    image = Image.new("RGB", (112, 112), "white")
    colour = colour or tuple((number * 10_368_889 % 2**24).to_bytes(3))
    ImageDraw.Draw(image).polygon(OUTLINE, fill=colour)
    return image


@functools.cache
def _blank_invoice():
    image = Image.new("RGB", (300, 400), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 300, 50), fill="navy")
    for line in range(8):
        draw.line((20, 120 + 30 * line, 280, 120 + 30 * line), fill="grey")
        draw.text((30, 128 + 30 * line), f"Item {line}", fill="black")
    return image


def invoice(number):
    """Return an invoice that differs from the others only in its number."""
    image = _blank_invoice().copy()
    ImageDraw.Draw(image).text((30, 70), f"Invoice {number:05}", fill="black")
    return image


def frame(number):
    """Return a fixed camera's frame, with noise and a red box that covers 2% of it."""
    image = photograph(0, (160, 120))
    top, left = divmod(_positions()[number], 140)
    ImageDraw.Draw(image).rectangle((left, top, left + 19, top + 19), fill=(200, 40, 40))
    noise = np.random.default_rng(number).integers(-3, 4, (120, 160, 1))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


@functools.cache
def _positions():
    return random.Random(0).sample(range(140 * 100), 140 * 100)


TEMPLATES = {"shirts": shirt, "invoices": invoice, "frames": frame}
