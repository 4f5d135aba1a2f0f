"""Measures the search for copies: `copies.py missed`, `mistaken`, `templates` or `scale`.

- missed: the share of real copies that is found.
- mistaken: pairs that are taken for copies among all the photographs.
- templates [N]: the same among generated shirts, invoices and frames, and how the time grows.
- scale: the time for a data set of COCO's size.

Photographs come from the folder that SAT_TEST_DATA names. Times are processor seconds.
"""

import io
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from show_attend_tell.data.images import load_image, scan_image
from show_attend_tell.data.sets.shapes import paint, scene
from show_attend_tell.shared.store.copies import as_array, copy_pairs, have_copies

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from templates import TEMPLATES


def photographs():
    root = Path(os.environ["SAT_TEST_DATA"])
    return sorted(
        path for name in ("flickr8k", "everyday") for path in (root / name).rglob("*.jpg")
    )


def faint_texture(seed):
    """Return an image like water seen from above. It varies by 1 to 8 levels out of 255."""
    rng = np.random.default_rng(seed)
    texture = Image.fromarray(rng.normal(0, rng.uniform(1, 8), (24, 24)).astype(np.float32))
    levels = np.asarray(texture.resize((256, 256))) + rng.normal(0, 2, (256, 256))
    colour = np.array([40, 70, 90]) + 10 * rng.integers(3)
    return Image.fromarray(np.rint(levels[..., None] + colour).clip(0, 255).astype(np.uint8))


def encoded(image, kind="BMP", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def hashes_of(files):
    return as_array([scan_image(file).perceptual_hash for file in files])


COPIES = {
    "converted": lambda image: encoded(image, "PNG", compress_level=0),
    "grey": lambda image: encoded(image.convert("L"), "JPEG"),
    "quality 60": lambda image: encoded(image, "JPEG", quality=60),
    "half size": lambda image: encoded(image.resize([side // 2 for side in image.size]), "JPEG"),
    "mirrored": lambda image: encoded(ImageOps.mirror(image), "JPEG"),
}


def missed(count=500):
    sets = {
        "photographs": map(load_image, random.Random(0).sample(photographs(), count)),
        "shapes": (paint(scene(f"train-{number:04}.png")) for number in range(count)),
        "textures": map(faint_texture, range(count)),
    }
    for name, generated in sets.items():
        images = list(generated)
        originals = hashes_of(map(encoded, images))
        for kind, copy in COPIES.items():
            found = have_copies(hashes_of(map(copy, images)), originals).mean()
            print(f"{name:<13}{kind:<12}{found:.1%} found")


def mistaken():
    paths = photographs()
    pairs = list(copy_pairs(hashes_of(paths)))
    print(f"{len(pairs)} pairs among {len(paths):,} photographs")
    for pair in pairs:
        one, other = (np.int16(load_image(paths[index]).resize((224, 224))) for index in pair)
        gap = min(np.abs(one - other).mean(), np.abs(one[:, ::-1] - other).mean())
        print(f"{paths[pair[0]].name} and {paths[pair[1]].name} differ by {gap:.2f} levels")


def timed_search(hashes):
    """Return the number of pairs found, and the shortest time of 20 searches."""
    seconds = []
    for _ in range(20):
        start = time.process_time()
        pairs = list(copy_pairs(hashes))
        seconds.append(time.process_time() - start)
    return len(pairs), min(seconds)


def templates(count=5000):
    for name, draw in TEMPLATES.items():
        files = [encoded(draw(number), "PNG", compress_level=1) for number in range(count)]
        hashing = []
        for size in count // 10, count:
            start = time.process_time()
            hashes = hashes_of(files[:size])
            hashing.append(time.process_time() - start)
        sizes = (2, 5, 20, 100, count // 10, count)
        pairs, search = zip(*(timed_search(hashes[:size]) for size in sizes), strict=True)
        print(f"{name}: {pairs} pairs among {sizes} images")
        for step, (*_, few, many) in {"hashing": hashing, "search": search}.items():
            print(
                f"  {step}: {few:.4f} s, then {many:.4f} s for ten times more ({many / few:.1f}×)"
            )


def scale():
    """Time the search on real hashes, whose coefficients are shuffled to make more of them."""
    rng = np.random.default_rng(0)
    real = hashes_of(random.Random(0).sample(photographs(), 1000))
    hashes = real[rng.integers(len(real), size=123_000)]
    hashes[:, 4:103] = rng.permuted(hashes[:, 4:103], axis=1)
    for name, search in {
        "10,000 against 113,000": lambda: have_copies(hashes[:10_000], hashes[10_000:]).sum(),
        "all 123,000 against each other": lambda: len(list(copy_pairs(hashes))),
    }.items():
        start = time.process_time()
        print(f"{name}: {search()} found in {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    benchmark = {each.__name__: each for each in (missed, mistaken, templates, scale)}[sys.argv[1]]
    benchmark(*map(int, sys.argv[2:]))
