"""One self-contained page about an evaluation. `report.html` is its template."""

import base64
import io
import random
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageOps

from show_attend_tell.data.photos import BadPhotoError, inspect_photo, load_photo
from show_attend_tell.evaluate.result import Evaluated
from show_attend_tell.evaluate.scores.paper import PAPER
from show_attend_tell.evaluate.scores.scoring import METRICS
from show_attend_tell.evaluate.views.pictures import light
from show_attend_tell.extract.preprocess import seen_box
from show_attend_tell.shared.cache import Cache, Entry
from show_attend_tell.shared.files import write_bytes
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.model.search.decoding import Caption
from show_attend_tell.shared.run import Run

MOST_PHOTOS = 1000
_PER_SECTION = 8
_THUMBNAIL = (400, 400)


def write_report(path: Path, result: Evaluated, most_photos: int = MOST_PHOTOS) -> None:
    runs, cache, rows, captions, evaluation = result
    cider = evaluation.statistics.cider
    ranked = (-cider).argsort(kind="stable").tolist()
    count = max(1, min(_PER_SECTION, min(len(rows), most_photos) // 3))
    chosen = {
        "Best by CIDEr": ranked[:count],
        "Worst by CIDEr": ranked[::-1][:count],
        "A random sample": random.Random(0).sample(range(len(rows)), count),
    }
    sections = {
        title: [_example(cache, cache.entries[rows[i]], captions[i], cider[i]) for i in indices]
        for title, indices in chosen.items()
    }
    source = cache.contents.source
    shown = [example for each in sections.values() for example in each]
    absent = len({example["entry"].image_id for example in shown if example["photo"] is None})
    if absent:
        note(f"The report shows blanks for photos that are missing or have changed: {absent}.")
    paper_set = source.dataset if source.dataset in PAPER else "flickr8k"
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    page = template.render(
        title=" + ".join(run.folder.resolve().name for run in runs),
        evaluation=evaluation,
        encoder=cache.encoding.encoder,
        metrics=METRICS,
        paper_set=paper_set,
        paper=PAPER[paper_set],
        comparable=source.splits == "published" and not source.limit and evaluation.split == "test",
        curves=_learning_curves(runs),
        sections=sections,
        absent=absent,
    )
    write_bytes(path, page.encode(errors="replace"))


def _example(cache: Cache, entry: Entry, caption: Caption, cider: float) -> dict[str, Any]:
    width, height = entry.width or 1, entry.height or 1
    left, top, right, bottom = seen_box(
        (width, height), cache.encoding.resize, cache.encoding.pixels
    )
    words = []
    for index, word in enumerate(caption.words):
        shade = None
        if caption.attention is not None:
            darkness = ImageOps.invert(light(caption, index))
            shade = _image_uri(Image.merge("LA", [Image.new("L", darkness.size), darkness]), "png")
        gate = "" if caption.gates is None else f"gate {caption.gates[index]:.2f}"
        words.append({"text": word, "shade": shade, "gate": gate})
    return {
        "entry": entry,
        "photo": _thumbnail(cache.contents.source.photo_root, entry),
        "aspect": width / height,
        # The margins outside the grid, in per cent: top, right, bottom, left.
        "inset": [
            100 * top / height,
            100 - 100 * right / width,
            100 - 100 * bottom / height,
            100 * left / width,
        ],
        "hard": caption.cells is not None,
        "words": words,
        "cider": 100 * cider,
    }


def _thumbnail(root: str | None, entry: Entry) -> str | None:
    try:
        if root is None or inspect_photo(Path(root, entry.image_id)).sha256 != entry.sha256:
            return None
        photo = load_photo(Path(root, entry.image_id))
    except BadPhotoError:
        return None
    photo.thumbnail(_THUMBNAIL)
    return _image_uri(photo, "jpeg")


def _learning_curves(runs: list[Run]) -> str:
    figure = Figure((10, 2.6), layout="constrained")
    curves = {
        "loss": "Training loss",
        "val_bleu4": "Validation BLEU-4",
        "val_cider": "Validation CIDEr",
    }
    for axes, (key, title) in zip(figure.subplots(1, 3), curves.items(), strict=True):
        for history in (run.history() for run in runs):
            axes.plot(
                [r["epoch"] for r in history], [r[key] for r in history], marker="o", markersize=3
            )
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(drawing := io.BytesIO(), format="svg", metadata={"Date": None})
    return _uri(drawing, "svg+xml")


def _image_uri(image: Image.Image, kind: str) -> str:
    image.save(content := io.BytesIO(), kind)
    return _uri(content, kind)


def _uri(content: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
