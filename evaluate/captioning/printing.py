"""The formats in which `sat-caption` prints captions. This imports no torch."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from show_attend_tell.data.names import coco_image_id
from show_attend_tell.evaluate.captioning.finding import ExampleFiles
from show_attend_tell.evaluate.escaping import for_spreadsheet
from show_attend_tell.shared.messages import SatError, first_few

if TYPE_CHECKING:
    from show_attend_tell.shared.model.search.decoding import Caption

Captioned = Iterable[tuple[ExampleFiles, "Caption"]]


def scored_texts(caption: "Caption") -> Sequence[tuple[str, float]]:
    """Return (text, score) pairs: the alternative captions if requested, else the one caption."""
    return caption.alternatives or [(caption.text, caption.score)]


def print_text(captioned: Captioned, with_scores: bool) -> None:
    """Print the path, a tab and the caption on each line."""
    for example, caption in captioned:
        for text, score in scored_texts(caption):
            click.echo(f"{example.name}\t{text}" + (f"\t{score:.3f}" if with_scores else ""))


def print_json(captioned: Captioned) -> None:
    """Print one JSON object per line. For a caption of several images, "image" lists the paths."""
    for example, caption in captioned:
        paths = list(map(str, example.paths))
        click.echo(json.dumps(caption.as_json(paths[0]) | ({"image": paths} if paths[1:] else {})))


def print_csv(captioned: Captioned) -> None:
    """Print the captions as CSV, escaping cells that a spreadsheet would run as formulas."""
    table = csv.writer(sys.stdout, lineterminator="\n")
    for index, (example, caption) in enumerate(captioned):
        if index == 0:  # write the header late, so that an early error leaves the output empty
            table.writerow(["image", "caption", "score"])
        name = for_spreadsheet(example.name, "./")
        for text, score in scored_texts(caption):
            table.writerow([name, for_spreadsheet(text), f"{score:.4f}"])
        sys.stdout.flush()


def print_coco(captioned: Captioned) -> None:
    """Print the results file that COCO's evaluation server takes, once all captions are known."""
    results = [
        {"image_id": coco_image_id(example.paths[0].name), "caption": caption.text}
        for example, caption in captioned
    ]
    click.echo(json.dumps(results))


def check_coco_names(examples: Sequence[ExampleFiles]) -> None:
    """Raise an error if a file name contains no COCO image id, or if two contain the same id."""
    names_by_id: dict[int | None, list[str]] = {}
    for example in examples:
        names_by_id.setdefault(coco_image_id(example.paths[0].name), []).append(example.name)
    if names := names_by_id.get(None):
        raise SatError(
            f"--format coco reads each image's id from its file name, and these have none: "
            f"{first_few(names)}. Name them like 000000000042.jpg, or use --format json."
        )
    for image_id, names in names_by_id.items():
        if len(names) > 1:
            raise SatError(
                f"Several images have the COCO id {image_id}: {first_few(names)}. "
                "Leave out all but one of them."
            )
