"""The runs that the tests of the pages show, a server of them, and a caption with known maps."""

import json
from concurrent.futures import Future
from contextlib import contextmanager

import numpy as np
from PIL import Image
from support import QUICK, Patches

from show_attend_tell import Caption, Settings, extract_features, train_decoder
from show_attend_tell.evaluate.captioning import routes, server

MARKUP = '</script><img src=x onerror=alert(1)> "&amp;" {{ 1 + 1 }} $x^$ =1+1 \\frac'
NAME = "it's &amp; {{x}} $y$"  # as odd as every system allows a file's name to be
COLOURS = {"black": (0, 0, 0), "red": (200, 0, 0), "blue": (0, 0, 200)}
KINDS = {
    "soft": {},
    "written": {"text": "as-written", "select": "cider"},
    "hard": {"attention": "hard", "epochs": 1},
    "none": {"attention": "none", "epochs": 1},
    "transformer": {
        "architecture": "transformer",
        "epochs": 2,
        "attention_size": Settings.attention_size,
    },
}
CACHES = {
    "crop": {"resize": "crop", "grid": 4},
    "whole": {"resize": "whole", "grid": 4},
    "pad": {"resize": "pad", "size": "32x128"},  # 2×8 cells, of which an image fills the left half
    "pairs": {"resize": "whole", "grid": 4},  # every second example has two images
}


class PageRuns:
    """Trains each run when it is first asked for, on plain images of 64×32 pixels."""

    def __init__(self, folder):
        self.folder, rows, pairs = folder, [], []
        (folder / "images").mkdir()
        for number, split in enumerate(["val"] * 30 + ["train"] * 18 + ["test"]):
            word, colour = list(COLOURS.items())[number % 3]
            for each in number, number + 50:
                # Mottled, so that no image is a copy of another, and no two cells are alike.
                mottle = np.random.default_rng(each).integers(40, size=(8, 16, 1))
                image = Image.fromarray((mottle + colour).astype(np.uint8)).resize((64, 32))
                image.save(self.image(each))
            row = {"image": self.image(number).name, "split": split}
            rows.append(row | {"caption": f"A {word} wall, of the Town."})
            names = [row["image"], self.image(number + 50).name]
            pairs.append(rows[-1] | {"image": names[: 2 - number % 2]})
            if split == "val":
                text = f"{MARKUP} is shown as text to the woman {number}" + " and so on" * 6
                rows.append(row | {"caption": text})
        (folder / "captions.json").write_text(json.dumps(rows))
        (folder / "pairs.json").write_text(json.dumps(pairs))

    def image(self, number):
        return self.folder / "images" / f"{NAME} {number:02}.png"

    def run(self, kind, cache_name="crop"):
        cache, run = self.folder / f"{cache_name}.h5", self.folder / f"{kind} {cache_name} &lt;"
        if not cache.exists():
            captions = self.folder / ("pairs.json" if cache_name == "pairs" else "captions.json")
            data = {"images": self.folder / "images", "captions": captions}
            extract_features(**data, encoder=Patches(), out=cache, **CACHES[cache_name])
        if not run.exists():
            settings = {"epochs": 6, "batch_size": 6, "dropout": 0, "text": "normalized"}
            train_decoder(cache, out=run, **QUICK | settings | KINDS[kind])
        return run


@contextmanager
def serving(names, loaded, port=0, origins=()):
    """Serve these captioners, or a future of them, on a free port of this machine."""
    if not isinstance(loaded, Future):
        captioners, loaded = loaded, Future()
        loaded.set_result(captioners)
    app = routes.make_app(names, loaded, server.trusted_hosts("127.0.0.1"), 3, origins)
    with server.listen("127.0.0.1", port) as listener, server.running_server(listener, app):
        yield server.url_of(listener)


def caption_of(text, words=None, grid=(4, 4), **fields):
    """Word i looks only at cell i, in reading order."""
    words = text.split() if words is None else words
    attention = np.eye(np.prod(grid), dtype=np.float32)[np.arange(len(words)) % np.prod(grid)]
    defaults = {
        "score": 0,
        "finished": True,
        "attention": attention.reshape(len(words), *grid),
        "gates": [0.25] * len(words),
        "cells": None,
        "probabilities": [0.5] * len(words),
        "alternatives": [],
    }
    return Caption(text=text, words=words, **defaults | fields)
