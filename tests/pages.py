"""The runs that the tests of the pages show."""

import json

import numpy as np
from PIL import Image
from support import QUICK, Patches

from show_attend_tell import Settings, extract_features, train_decoder

MARKUP = '</script><img src=x onerror=alert(1)> "&amp;" {{ 1 + 1 }} $x^$ =1+1'
NAME = "it's &amp; {{x}} $y$"  # as odd as every system allows a file's name to be
COLOURS = {"black": (0, 0, 0), "red": (200, 0, 0), "blue": (0, 0, 200)}
KINDS = {
    "soft": {},
    "hard": {"attention": "hard", "epochs": 1},
    "none": {"attention": "none", "epochs": 1},
    "transformer": {
        "architecture": "transformer",
        "epochs": 2,
        "attention_size": Settings.attention_size,
    },
}


class PageRuns:
    """Trained when first asked for, on plain images that are twice as wide as they are high."""

    def __init__(self, folder):
        self.folder, rows = folder, []
        (folder / "photos").mkdir()
        for number, split in enumerate(["val"] * 30 + ["train"] * 18 + ["test"]):
            word, colour = list(COLOURS.items())[number % 3]
            # Mottled, so that no image is a copy of another, and no two cells are alike.
            mottle = np.random.default_rng(number).integers(40, size=(8, 16, 1))
            photo = Image.fromarray((mottle + colour).astype(np.uint8)).resize((64, 32))
            photo.save(self.photo(number))
            row = {"image": self.photo(number).name, "split": split}
            rows.append(row | {"caption": f"a {word} wall of the town"})
            if split == "val":
                rows.append(row | {"caption": f"{MARKUP} is shown as text to the woman {number}"})
        (folder / "captions.json").write_text(json.dumps(rows))

    def photo(self, number):
        return self.folder / "photos" / f"{NAME} {number:02}.png"

    def run(self, kind, resize="crop"):
        cache, run = self.folder / f"{resize}.h5", self.folder / f"{kind} {resize} &lt;"
        if not cache.exists():
            data = {"images": self.folder / "photos", "captions": self.folder / "captions.json"}
            extract_features(**data, encoder=Patches(), resize=resize, grid=4, out=cache)
        if not run.exists():
            settings = QUICK | {"epochs": 6, "batch_size": 6, "dropout": 0} | KINDS[kind]
            train_decoder(cache, out=run, **settings)
        return run
