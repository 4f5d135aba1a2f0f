"""Evaluations as a run folder keeps them, and which of them may stand for a new one."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from show_attend_tell.evaluate.members import present_code
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.scoring import Scores, Statistics
from show_attend_tell.evaluate.selection import Selection
from show_attend_tell.shared.files import write_bytes, write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.migrations import evaluations as migrations
from show_attend_tell.shared.store.run import Run, Trusted, is_trusted

FORMAT_VERSION = 3


@dataclass(frozen=True)
class SavedEvaluation:
    """An evaluation as a run folder stores it, with all that decides whether it is still valid."""

    split: str
    decoding: Decoding
    weights: list[str]  # each member's hash
    code: list[str | None] | None  # that of each member's own decoder, if it was recorded
    data: str  # the fingerprint of the images and references
    image_ids: list[str] | None  # in the order of the statistics, if they were recorded
    texts: list[str]
    statistics: Statistics
    scores: Scores
    format_version: int = FORMAT_VERSION


def save_evaluation(
    evaluation: Evaluation, decoding: Decoding, weights: list[str], code: list[str | None]
) -> Path | None:
    """Store it in the first run, if that can be written to, and return its folder."""
    run, examples, statistics = evaluation.runs[0], evaluation.examples, evaluation.statistics
    if run.read_only:
        return None
    tables = {name: table.tolist() for name, table in statistics.tables.items()}
    details = {
        "split": evaluation.split,
        "decoding": asdict(decoding),
        "weights": weights,
        "code": code,
        "data": evaluation.cache.fingerprint(evaluation.rows),
        "image_ids": [example.id for example in examples],
        "statistics": {"tokenizer": statistics.protocol, "tables": tables},
        "scores": evaluation.scores,
        "format_version": FORMAT_VERSION,
    }
    captions = [
        {"image_id": example.id if example.coco_id is None else example.coco_id, "caption": text}
        for example, text in zip(examples, evaluation.texts, strict=True)
    ]
    # The folder is named after its content, so that it never replaces a different evaluation.
    digest = hashlib.sha256(json.dumps([details, captions]).encode()).hexdigest()
    name = decoding.name_for(*(each.settings for each in evaluation.runs))
    folder = run.folder / "evaluations" / f"{evaluation.split}-{name}-{digest[:8]}"
    try:
        write_json(folder / "captions.json", captions)
        write_json(folder / "scores.json", evaluation.scores)
        write_bytes(folder / "details.json", json.dumps(details).encode())  # last: marks it whole
    except OSError as error:  # the scores are still worth printing
        note(f"Captions and scores could not be kept in {run.name}: {error.strerror}.")
        return None
    return folder


def saved_evaluations(run: Path, split: str) -> list[SavedEvaluation]:
    """The newest first."""
    paths = (run / "evaluations").glob(f"{split}-*/details.json")
    newest_first = sorted(paths, key=lambda path: -path.stat().st_mtime_ns)
    return [evaluation for path in newest_first if (evaluation := _read(path))]


def _read(path: Path) -> SavedEvaluation | None:
    try:
        details = migrations.evaluation(json.loads(path.read_bytes()))
        if details is None or details["format_version"] > FORMAT_VERSION:
            return None
        said: list[dict[str, Any]] = json.loads(path.with_name("captions.json").read_bytes())
        stored = details["statistics"]
        tables = {name: np.array(rows) for name, rows in stored["tables"].items()}
        details["statistics"] = Statistics(stored["tokenizer"], tables)
        details["decoding"] = Decoding(**details["decoding"])
        return SavedEvaluation(texts=[each["caption"] for each in said], **details)
    except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError) as error:
        raise SatError(f"{path.parent} is damaged ({error}). Delete that folder.") from None


def of_same_model(
    run: Run, split: str, decoding: Decoding, decoder: Trusted
) -> list[SavedEvaluation]:
    """Those of the run alone, with its present weights and code, and decoded like this."""
    if run.read_only:  # nothing is kept there, so whatever lies there is a stranger's claim
        return []
    weights, name = [run.weights_digest()], decoding.name_for(run.settings)
    # What float32 gave is as good as anything that a machine chooses.
    precisions = {decoding.precision, "float32" if decoding.precision == "auto" else None}
    kept = [
        each
        for each in saved_evaluations(run.folder, split)
        if each.weights == weights
        and each.decoding.name_for(run.settings) == name
        and each.decoding.precision in precisions
    ]
    if not (kept and run.settings.decoder):
        return kept
    if is_trusted(run.settings.decoder, decoder):
        code = present_code(run, decoder)
        return [each for each in kept if each.code == [code]]
    note(
        f"Only kept scores of the code that {run.name} was trained with are used. To see "
        f"whether that code has changed, and score it again, add --decoder {run.settings.decoder}"
    )
    return [each for each in kept if each.code in (None, [run.decoder_code])]


def of_same_images(
    saved: list[SavedEvaluation], selection: Selection, protocol: str
) -> SavedEvaluation | None:
    """The newest that came from these images and references, split into today's tokens."""
    references = [text for texts in selection.references for text in texts]
    wanted = selection.cache.fingerprint(selection.rows), protocol
    for each in saved:
        complete = "meteor" in each.statistics.tables or protocol != "ptb-java"
        same_tokens = migrations.counts_alike(each.format_version, references)
        if (each.data, each.statistics.protocol) == wanted and complete and same_tokens:
            return each
    return None
