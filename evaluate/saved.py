"""Saves evaluations in the run folder, and finds those that a comparison can reuse."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from show_attend_tell.evaluate.members import decoder_code_digest
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.scoring import Scores, Statistics
from show_attend_tell.evaluate.selection import Selection
from show_attend_tell.shared.files import write_bytes, write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.migrations import evaluations as migrations
from show_attend_tell.shared.store.run import Run, Trusted, is_trusted

FORMAT_VERSION = 4


@dataclass(frozen=True)
class SavedEvaluation:
    """An evaluation that was saved in a run folder, with what is needed to tell if it is stale."""

    split: str
    decoding: Decoding
    precision: str  # the dtype that decoding used, such as "float32", or "unknown"
    weights: list[str]  # a hash of the weights of each run in the ensemble
    code: list[str | None] | None  # a hash of each run's custom decoder code, if recorded
    data: str  # a hash of the scored images and their reference captions
    image_ids: list[str] | None  # the scored images' ids, in the order of `statistics`, if recorded
    texts: list[str]
    statistics: Statistics
    scores: Scores
    format_version: int


def save_evaluation(
    evaluation: Evaluation,
    decoding: Decoding,
    precision: str,
    weights: list[str],
    code: list[str | None],
) -> Path | None:
    """Save the evaluation in the folder of its first run, and return the new subfolder.

    Return None if the run is read-only or the files cannot be written.
    """
    run, examples, statistics = evaluation.runs[0], evaluation.examples, evaluation.statistics
    if run.read_only:
        return None
    tables = {name: table.tolist() for name, table in statistics.tables.items()}
    details = {
        "split": evaluation.split,
        "decoding": asdict(decoding),
        "precision": precision,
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
    # The folder's name includes a hash of its content, so it never replaces another evaluation.
    digest = hashlib.sha256(json.dumps([details, captions]).encode()).hexdigest()
    name = decoding.name_for(*(each.settings for each in evaluation.runs))
    folder = run.folder / "evaluations" / f"{evaluation.split}-{name}-{digest[:8]}"
    try:
        write_json(folder / "captions.json", captions)
        write_json(folder / "scores.json", evaluation.scores)
        # Write details.json last, because its presence marks the folder as complete.
        write_bytes(folder / "details.json", json.dumps(details).encode())
    except OSError as error:  # only warn, so that the scores are still printed
        note(f"The captions and scores could not be saved in {run.name}: {error.strerror}.")
        return None
    return folder


def saved_evaluations(run: Path, split: str) -> list[SavedEvaluation]:
    """Return the run folder's evaluations of a split, the newest first."""
    paths = (run / "evaluations").glob(f"{split}-*/details.json")
    newest_first = sorted(paths, key=lambda path: -path.stat().st_mtime_ns)
    return [evaluation for path in newest_first if (evaluation := _read(path))]


def _read(path: Path) -> SavedEvaluation | None:
    try:
        details = migrations.evaluation(json.loads(path.read_bytes()))
        if details is None or details["format_version"] > FORMAT_VERSION:
            return None
        captions = json.loads(path.with_name("captions.json").read_bytes())
        stored = details["statistics"]
        tables = {name: np.array(rows) for name, rows in stored["tables"].items()}
        details["statistics"] = Statistics(stored["tokenizer"], tables)
        details["decoding"] = Decoding(**details["decoding"])
        return SavedEvaluation(texts=[each["caption"] for each in captions], **details)
    except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError) as error:
        raise SatError(f"{path.parent} is damaged ({error}). Delete that folder.") from None


def of_same_model(
    run: Run, split: str, decoding: Decoding, decoder: Trusted
) -> list[SavedEvaluation]:
    """Return the saved evaluations that match the run's current weights, code and decoding."""
    # Evaluations are never saved in a read-only run, so any that it holds came from someone else
    # and are not trusted.
    if run.read_only:
        return []
    weights, name = [run.weights_digest()], decoding.name_for(run.settings)
    saved = [
        each
        for each in saved_evaluations(run.folder, split)
        if each.weights == weights
        and each.decoding.name_for(run.settings) == name
        and decoding.precision in ("auto", each.precision)
    ]
    if not (saved and run.settings.decoder):
        return saved
    if is_trusted(run.settings.decoder, decoder):
        code = decoder_code_digest(run, decoder)
        return [each for each in saved if each.code == [code]]
    note(
        f"{run.name} has a custom decoder, whose code is not imported without your permission, so "
        "only its cached scores are used. To check whether that code has changed, and score the "
        f"run again if so, add --decoder {run.settings.decoder}"
    )
    return [each for each in saved if each.code in (None, [run.decoder_code])]


def of_same_images(
    saved: list[SavedEvaluation], selection: Selection, protocol: str, precision: str
) -> SavedEvaluation | None:
    """Return the newest saved evaluation with the same images, tokenization and precision.

    A float32 result is also accepted, because it satisfies precision=auto. If the user asked for a
    specific precision, `of_same_model` has already removed the results that do not match it.
    """
    references = [text for texts in selection.references for text in texts]
    wanted = selection.cache.fingerprint(selection.rows), protocol
    for each in saved:
        if (
            (each.data, each.statistics.protocol) == wanted
            and each.precision in (precision, "float32", "unknown")
            and migrations.has_current_tokens(each.format_version, references)
        ):
            return each
    return None
