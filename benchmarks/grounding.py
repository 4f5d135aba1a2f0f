"""Does attention fall on the thing being named? `grounding.py RUN...`, for runs on `shapes`.

On the test scenes, for each colour and shape that the model says correctly: the share of attention
inside that thing's box, beside the box's share of the area that the encoder saw.
"""

import sys
from pathlib import Path

import numpy as np

from show_attend_tell.data.shapes import SIDE, scene
from show_attend_tell.extract.preprocess import seen_box
from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.decoding_settings import Decoding
from show_attend_tell.shared.device import choose_device
from show_attend_tell.shared.model.loading import load_trained
from show_attend_tell.shared.model.search.decoding import cached_batches, decode
from show_attend_tell.shared.run import Run


def coverage(box, encoding):
    """How much of each cell lies inside the box."""
    seen = seen_box((SIDE, SIDE), encoding.resize, encoding.pixels)

    def along(axis):
        edges = np.linspace(seen[axis], seen[axis + 2], encoding.shape[1 - axis] + 1)
        return np.diff(edges.clip(box[axis], box[axis + 2])) / np.diff(edges)

    return np.outer(along(1), along(0))


def grounding(folder):
    run = Run.open(folder)
    cache, trained = Cache(run.features_path()), load_trained(run, choose_device(None), None)
    rows, shares, things = cache.rows("test"), [], 0
    captions = decode([trained], cached_batches(cache, rows, Decoding()), Decoding())
    for row, caption in zip(rows, captions, strict=True):
        pairs = list(zip(caption.words, caption.words[1:], strict=False))
        for colour, shape, box in scene(cache.entries[row].image_id):
            things += 1
            if (colour, shape) in pairs:
                inside, first = coverage(box, run.encoding), pairs.index((colour, shape))
                for word in (first, first + 1):
                    read = (
                        inside[caption.cells[word]]
                        if caption.cells
                        else (caption.attention[word] * inside).sum()
                    )
                    shares.append((read, inside.mean()))
    attention, area = np.mean(shares, 0)
    return {
        "named": len(shares) / 2 / things,
        "attention": attention,
        "area": area,
        "ratio": attention / area,
    }


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, *(f"{key} {value:.3f}" for key, value in grounding(Path(name)).items()))
