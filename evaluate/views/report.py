"""The report of one evaluation, as a self-contained web page."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from show_attend_tell.evaluate.compare.rows import run_label
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.scoring import FEW_IMAGES
from show_attend_tell.evaluate.views.curves import curves_data
from show_attend_tell.evaluate.views.gallery import gallery_data
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES
from show_attend_tell.evaluate.views.page import render_page
from show_attend_tell.shared.files import write_bytes

# The published BLEU-1 to BLEU-4 and METEOR scores, from Table 1 of Xu et al. (2015).
PAPER = {
    "flickr8k": {"soft": (67.0, 44.8, 29.9, 19.5, 18.93), "hard": (67.0, 45.7, 31.4, 21.3, 20.30)},
    "flickr30k": {"soft": (66.7, 43.4, 28.8, 19.1, 18.49), "hard": (66.9, 43.9, 29.6, 19.9, 18.46)},
    "coco": {"soft": (70.7, 49.2, 34.4, 24.3, 23.90), "hard": (71.8, 50.4, 35.7, 25.0, 23.04)},
}

# Patterns that turn a short decoding name, such as "beam3-lp0.7-fewrepeats", into plain words.
_DECODING_PARTS = {
    r"^greedy": "greedy search",
    r"^beam(\d+)-lp([\d.e-]*\d)": r"beam search of width \1 with length penalty \2",
    r"^sample-t([\d.e+]+)-seed(\d+)": r"sampling at temperature \1 with seed \2",
    r"-norepeat(\d+)": r", with no sequence of \1 words twice",
    r"-fewrepeats": ", avoiding repeated words",
    r"-expected": ", with hard attention averaged over the locations",
    r"-location": ", with hard attention reading one location",
}


def write_report(path: Path, result: Evaluation, max_images: int = DEFAULT_REPORT_IMAGES) -> None:
    """Write an evaluation as an HTML report.

    If the split has more than `max_images` images, the report shows that many, evenly spaced from
    the best CIDEr to the worst.
    """
    source, scores = result.cache.contents.source, result.scores
    ranked = (-result.statistics.cider).argsort(kind="stable")
    ranks = np.linspace(0, len(ranked) - 1, min(len(ranked), max_images)).round().astype(int)
    names = [run.name if run.read_only else run_label(run.folder) for run in result.runs]
    title, trained_on = " + ".join(names), scores.get("trained_on")
    whole_split = not (source.limit or result.selection.limit or scores.get("left_out"))
    write_report_page(
        path,
        "evaluation.html",
        gallery_data([result], [title], ranked[ranks].tolist()) | curves_data(result.runs, names),
        {title: scores["signature"]},
        title=title,
        split=result.split,
        images=len(ranked),
        leaks={title: trained_on} if trained_on else {},
        metrics=result.statistics.labels,
        values=[scores[metric] for metric in result.statistics.labels],
        scores=scores,
        encoder=result.cache.encoding.encoder,
        dataset=source.dataset,
        paper=PAPER.get(source.dataset, {}),
        comparable=source.splits == "published" and result.split == "test" and whole_split,
        ensemble=len(names) > 1,
    )


def write_report_page(
    path: Path, template: str, data: dict[str, Any], signatures: dict[str, str], **values: Any
) -> None:
    """Write an HTML report from a template that extends `report.html`.

    `signatures` maps each model's name to the line that records how its scores were computed.
    """
    decodings = re.findall(r"\|decoding:([^|\n]+)", "\n".join(signatures.values()))
    for pattern, words in _DECODING_PARTS.items():
        decodings = [re.sub(pattern, words, decoding) for decoding in decodings]
    values |= {"signatures": signatures, "decodings": list(dict.fromkeys(decodings))}
    write_bytes(path, render_page(template, data, few_images=FEW_IMAGES, **values))
