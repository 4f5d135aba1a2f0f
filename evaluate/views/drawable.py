"""A photo and a caption as the data that `web/viewer.js` draws."""

import base64
import io
import math
from typing import Any

import numpy as np
from PIL import Image

from show_attend_tell.evaluate.views.pictures import light
from show_attend_tell.extract.encoder import Box
from show_attend_tell.shared.model.search.decoding import Caption

_QUALITY = 60


def drawable_caption(caption: Caption, size: tuple[int, int], box: Box) -> dict[str, Any]:
    """`box` is the part of a photo of this `size` that the grid covers."""
    attention = None
    if caption.attention is not None:
        maps = b"".join(light(caption, word).tobytes() for word in range(len(caption.words)))
        attention = {
            "grid": caption.attention.shape[1:],
            "maps": base64.b64encode(maps).decode(),  # a byte for each word, row and column
            "hard": caption.cells is not None,
            "box": np.divide(box, size * 2).round(4).tolist(),
        }
    return {
        "text": caption.text,
        "words": caption.words,
        "finished": caption.finished,
        "probabilities": [round(value, 4) for value in caption.probabilities],
        "gates": None if caption.gates is None else [round(gate, 2) for gate in caption.gates],
        "attention": attention,
    }


def thumbnail(photo: Image.Image, side: int, most_bytes: float = math.inf) -> str:
    """A data URI of the photo, no larger than `side` and scaled down until it fits the bytes."""
    while True:
        scale = min(1, side / max(photo.size))
        size = math.ceil(photo.width * scale), math.ceil(photo.height * scale)
        small = photo.resize(size, reducing_gap=2)
        small.save(content := io.BytesIO(), "WEBP", quality=_QUALITY, method=2)
        uri = "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
        if len(uri) <= most_bytes:
            return uri
        side = int(0.95 * max(size) * math.sqrt(most_bytes / len(uri)))
