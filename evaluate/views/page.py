"""A template from `web/`, its style, its scripts and its data as one page that fetches nothing."""

import base64
import hashlib
import io
import math
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from show_attend_tell.evaluate.scores.scoring import FEW_IMAGES
from show_attend_tell.evaluate.views.pictures import MAP_NAMES, Lights
from show_attend_tell.extract.resizing import Box
from show_attend_tell.shared.model.search.decoding import Caption

_WEB = Path(__file__).with_name("web")


def render_page(template: str, data: dict[str, Any], **values: Any) -> bytes:
    """The scripts get `data`, and the template gets that and the `values`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_WEB), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["sha256"] = _sha256
    environment.globals |= {"few_images": FEW_IMAGES, "source": _source}
    page = environment.get_template(template).render(data=data, **values)
    return page.encode(errors="replace")


def _source(*names: str) -> str:
    return "\n".join((_WEB / name).read_text("utf-8") for name in names)


def _sha256(script: str) -> str:
    """As a content security policy names the one script that may run."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


_QUALITY = 60


def drawable_caption(caption: Caption, size: tuple[int, int], box: Box) -> dict[str, Any]:
    """`box` is the part of an image of this `size` that the grid covers."""
    kinds = [] if caption.attention is None else MAP_NAMES
    maps = {
        lights.kind: {
            "grid": lights.levels.shape[1:],
            "levels": base64.b64encode(lights.levels.tobytes()).decode(),
            "hard": lights.hard,
        }
        for lights in (Lights.of(caption, kind) for kind in kinds)
    }
    return {
        "text": caption.text,
        "words": caption.words,
        "finished": caption.finished,
        "probabilities": [round(value, 4) for value in caption.probabilities],
        "gates": None if caption.gates is None else [round(gate, 2) for gate in caption.gates],
        "unknown": caption.unknown,
        "box": np.divide(box, size * 2).round(4).tolist(),
        "maps": maps,
    }


def thumbnail(photo: Image.Image, side: int, most_bytes: float = math.inf) -> str:
    """A data URI of the image, no larger than `side` and scaled down until it fits the bytes."""
    while True:
        scale = min(1, side / max(photo.size))
        size = math.ceil(photo.width * scale), math.ceil(photo.height * scale)
        small = photo.resize(size, reducing_gap=2)
        small.save(content := io.BytesIO(), "WEBP", quality=_QUALITY, method=2)
        uri = "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
        if len(uri) <= most_bytes:
            return uri
        side = int(0.95 * max(size) * math.sqrt(most_bytes / len(uri)))
