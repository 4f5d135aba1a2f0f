"""Rendering a template from `web/`, with its style, scripts and data, as a single HTML file."""

import base64
import hashlib
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from show_attend_tell.evaluate.views.maps import MAP_NAMES, WordMaps
from show_attend_tell.evaluate.views.words import WrittenWords
from show_attend_tell.extract.resizing import seen_box
from show_attend_tell.shared.model.search.decoding import Caption
from show_attend_tell.shared.store.encoding import Encoding

_WEB = Path(__file__).with_name("web")
# Images with fewer pixels than this are enlarged on the page, so they are compressed less.
_SMALL_PIXELS = 30_000


def render_page(template: str, data: dict[str, Any], **values: Any) -> bytes:
    """Return the page's HTML. Its scripts get `data`, and its template gets `data` and `values`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_WEB), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["sha256"] = _sha256
    environment.globals["source"] = _source
    page = environment.get_template(template).render(data=data, **values)
    return page.encode(errors="replace")


def _source(*names: str) -> str:
    return "\n".join((_WEB / name).read_text("utf-8") for name in names)


def _sha256(script: str) -> str:
    """Return the hash with which the page's Content-Security-Policy allows an inline script."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def caption_data(
    caption: Caption, image_sizes: Sequence[tuple[int, int]], encoding: Encoding
) -> dict[str, Any]:
    """Return the data that `web/viewer.js` needs to show a caption and its attention maps.

    `image_sizes` has the (width, height) of each captioned image.
    """
    kinds = [] if caption.attention is None else MAP_NAMES
    boxes = [np.divide(seen_box(size, encoding), size * 2).round(4) for size in image_sizes]
    return WrittenWords.of(caption)._asdict() | {
        "finished": caption.finished,
        "probabilities": [round(value, 4) for value in caption.probabilities],
        "gates": None if caption.gates is None else [round(gate, 2) for gate in caption.gates],
        "boxes": [box.tolist() for box in boxes] or [[0, 0, 1, 1]],
        "maps": {
            maps.kind: {"grid": maps.levels.shape[2:], "levels": _pack(maps), "smooth": maps.smooth}
            for maps in (WordMaps.of(caption, kind) for kind in kinds)
        },
    }


def _pack(maps: WordMaps) -> str:
    """Return the maps' bytes in base64, with each run of zeros stored as a zero and its length."""
    packed = re.sub(rb"\0{1,255}", lambda zeros: bytes([0, len(zeros[0])]), maps.levels.tobytes())
    return base64.b64encode(packed).decode()


def thumbnail(image: Image.Image, max_side: int, max_bytes: float = math.inf) -> str:
    """Return the image as a WebP data URI, scaled down to fit `max_side` and `max_bytes`."""
    quality = 90 if image.width * image.height < _SMALL_PIXELS else 60
    while True:
        scale = min(1, max_side / max(image.size))
        size = math.ceil(image.width * scale), math.ceil(image.height * scale)
        small = image.resize(size, reducing_gap=2)
        small.save(content := io.BytesIO(), "WEBP", quality=quality, method=2)
        uri = "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
        if len(uri) <= max_bytes:
            return uri
        max_side = int(0.95 * max(size) * math.sqrt(max_bytes / len(uri)))
