"""Finding copies: `copies.py missed`, `copies.py mistaken` or `copies.py scale`.

Images come from the folder that SAT_TEST_DATA names. Flat ones, like a satellite's of water, are
generated: a faint texture, with noise, in one of a few tones.
"""

import io
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from scale import memory

from show_attend_tell.data.images import hash_image, load_image
from show_attend_tell.data.sets.shapes import SPLIT_SIZES, paint, scene
from show_attend_tell.shared.store.copies import as_array, copy_pairs, have_copies

SHAPES = [f"{split}-{n:04}.png" for split, size in SPLIT_SIZES.items() for n in range(size)]


def real_images():
    root = Path(os.environ["SAT_TEST_DATA"])
    return sorted(
        path for name in ("flickr8k", "everyday") for path in (root / name).rglob("*.jpg")
    )


def flat(seed):
    """Its texture deviates by 1 to 8 levels of 255."""
    draw = np.random.default_rng(seed)
    texture = Image.fromarray(draw.normal(0, draw.uniform(1, 8), (24, 24)).astype(np.float32))
    levels = np.asarray(texture.resize((256, 256))) + draw.normal(0, 2, (256, 256))
    tone = np.array([40, 70, 90]) + 10 * draw.integers(3)
    return Image.fromarray(np.rint(levels[..., None] + tone).clip(0, 255).astype(np.uint8))


def saved(photo, kind="BMP", **options):
    photo.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


COPIES = {
    "converted": lambda photo: saved(photo, "PNG", compress_level=0),
    "quality 60": lambda photo: saved(photo, "JPEG", quality=60),
    "half size": lambda photo: saved(photo.resize([side // 2 for side in photo.size]), "JPEG"),
    "mirrored": lambda photo: saved(ImageOps.mirror(photo), "JPEG"),
}


def missed():
    sets = {
        "photos": [path.read_bytes() for path in random.Random(0).sample(real_images(), 500)],
        "shapes": [saved(paint(scene(name))) for name in SHAPES[:500]],
        "flat": [saved(flat(seed)) for seed in range(500)],
    }
    for name, files in sets.items():
        originals = as_array([hash_image(file) for file in files])
        for kind, copy in COPIES.items():
            copies = as_array([hash_image(copy(load_image(file))) for file in files])
            print(f"{name:<8}{kind:<12}{have_copies(copies, originals).mean():.1%} found")


def mistaken():
    """Prints each pair that is taken for copies, with the mean gap between its pixels."""
    files = {path.name: path.read_bytes for path in real_images()}
    files |= {name: lambda name=name: saved(paint(scene(name))) for name in SHAPES}
    files |= {f"flat {seed}": lambda seed=seed: saved(flat(seed)) for seed in range(1000)}
    names = list(files)
    pairs = list(copy_pairs(as_array([hash_image(read()) for read in files.values()])))
    print(f"{len(pairs)} pairs among {len(names):,} pictures")
    for pair in pairs:
        one, other = (np.int16(load_image(files[names[n]]()).resize((224, 224))) for n in pair)
        gap = min(np.abs(one - other).mean(), np.abs(one[:, ::-1] - other).mean())
        print(f"{names[pair[0]]} and {names[pair[1]]} differ by {gap:.2f} levels")


def scale():
    """On real hashes with their waves shuffled, so that their tones are spread as images' are."""
    draw = np.random.default_rng(0)
    real = as_array([hash_image(path) for path in random.Random(0).sample(real_images(), 1000)])
    hashes = real[draw.integers(len(real), size=123_000)]
    hashes[:, 4:] = draw.permuted(hashes[:, 4:], axis=1)
    for name, work in {
        "10,000 against 113,000": lambda: have_copies(hashes[:10_000], hashes[10_000:]).sum(),
        "all 123,000 against each other": lambda: len(list(copy_pairs(hashes))),
    }.items():
        start = time.process_time()
        found, seconds = work(), time.process_time() - start
        print(f"{name}: {found} found, {seconds:.1f} processor seconds, peak {memory():,.0f} MB")


if __name__ == "__main__":
    {"missed": missed, "mistaken": mistaken, "scale": scale}[sys.argv[1]]()
