"""One self-contained page about an evaluation."""

from pathlib import Path

import numpy as np

from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.views.curves import curves_of
from show_attend_tell.evaluate.views.gallery import gallery_of
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES
from show_attend_tell.evaluate.views.page import render_page
from show_attend_tell.shared.files import write_bytes

PAPER = {
    "flickr8k": {"soft": (67.0, 44.8, 29.9, 19.5, 18.93), "hard": (67.0, 45.7, 31.4, 21.3, 20.30)},
    "flickr30k": {"soft": (66.7, 43.4, 28.8, 19.1, 18.49), "hard": (66.9, 43.9, 29.6, 19.9, 18.46)},
    "coco": {"soft": (70.7, 49.2, 34.4, 24.3, 23.90), "hard": (71.8, 50.4, 35.7, 25.0, 23.04)},
}


def write_report(path: Path, result: Evaluation, max_images: int = DEFAULT_REPORT_IMAGES) -> None:
    """Of a larger split it holds `max_images`, evenly spaced from the best to the worst."""
    source = result.cache.contents.source
    ranked = (-result.statistics.cider).argsort(kind="stable")
    places = np.linspace(0, len(ranked) - 1, min(len(ranked), max_images)).round().astype(int)
    names = [run.name if run.read_only else run.folder.resolve().name for run in result.runs]
    title, trained_on = " + ".join(names), result.scores.get("trained_on")
    limited = source.limit or "|limit:" in result.scores["signature"]
    whole = not (limited or result.scores.get("left_out"))
    page = render_page(
        "evaluation.html",
        gallery_of([result], [title], ranked[places].tolist()) | curves_of(result.runs, names),
        title=title,
        split=result.split,
        images=len(ranked),
        signatures=[result.scores["signature"]],
        leaks={title: trained_on} if trained_on else {},
        metrics=result.statistics.labels,
        values=[result.scores[metric] for metric in result.statistics.labels],
        scores=result.scores,
        encoder=result.cache.encoding.encoder,
        dataset=source.dataset,
        paper=PAPER.get(source.dataset, {}),
        comparable=source.splits == "published" and result.split == "test" and whole,
        ensemble=len(names) > 1,
    )
    write_bytes(path, page)
