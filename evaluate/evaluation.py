"""Captions the selected images from their cached features, and scores the captions."""

from pathlib import Path

from show_attend_tell.evaluate.baselines import constant_caption, constant_ciders
from show_attend_tell.evaluate.members import decoder_code_digest, load_members
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.saved import save_evaluation
from show_attend_tell.evaluate.scores.grounding import box_scores
from show_attend_tell.evaluate.scores.references import References, cleaned
from show_attend_tell.evaluate.scores.scoring import Scorer
from show_attend_tell.evaluate.scores.wording import collapse_warning, wording_figures
from show_attend_tell.evaluate.selection import Selection, score_as_for
from show_attend_tell.evaluate.signature import model_signature
from show_attend_tell.shared.messages import note, progress
from show_attend_tell.shared.model.search.decoding import cached_batches, decode
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.runtime.device import announce_device, choose_device, product_dtype
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run, Trusted


def evaluate(
    runs: list[Run],
    selection: Selection,
    decoding: Decoding,
    scorer: Scorer | None = None,
    decoder: Trusted = None,
    device: str | None = None,
    boxes: Path | None = None,
    groups: dict[str, list[int]] | None = None,
) -> Evaluation:
    """Caption and score the selected examples, and save the results in the first run's folder."""
    cache, rows, unit = selection.cache, selection.rows, runs[0].settings.tokenizer
    scorer = scorer or Scorer(selection.references, unit, score_as=score_as_for(runs))
    scorer.start()
    weights, decoding = [run.weights_digest() for run in runs], for_run(decoding, runs[0])
    precision = choose_precision(decoding, device)
    models = load_members(runs, choose_device(device), decoder)
    # Score the attention maps against the bounding boxes before decoding, so that a faulty --boxes
    # file is reported early.
    map_scores = {} if boxes is None else box_scores(models[0], cache, rows, boxes, decoding)

    captions = []
    with progress("Decoding", len(rows), "images") as bar:
        for caption in decode(models, cached_batches(cache, rows, decoding), decoding):
            captions.append(caption)
            bar.update()
    if unfinished := sum(not caption.finished for caption in captions):
        note(f"Captions cut off at the limit of {runs[0].max_steps} tokens: {unfinished:,}.")

    texts = [caption.text for caption in captions]
    statistics = scorer.statistics(texts)
    code = [decoder_code_digest(run, decoder) for run in runs]
    signature = selection.signature() | model_signature(runs, decoding, precision, code)
    scores = statistics.scores(signature, groups)
    training = selection.training_record
    copied = None if training is None else training.share_of_captions(texts)
    warnings = (
        collapse_warning(texts, selection.references),
        _constant_warning(scores["cider"], cache, scorer.references),
    )
    scores |= {
        "unfinished": unfinished,
        "trained_on": selection.trained_on,
        "left_out": len(selection.left_out),
        "left_out_ids": selection.left_out_ids,
        "wording": wording_figures(texts, unit, scorer.references.english, copied),
        "warnings": list(filter(None, warnings)),
        **map_scores,
    }
    evaluation = Evaluation(runs, selection, texts, statistics, scores, captions)
    if folder := save_evaluation(evaluation, decoding, precision, weights, code):
        note(f"The captions and scores are in {folder}.")
    return evaluation


def choose_precision(decoding: Decoding, device: str | None) -> str:
    """Return the name of the dtype that decoding will use, and print which device is used."""
    torch_device = choose_device(device)
    dtype = product_dtype(torch_device, decoding.precision)
    announce_device(torch_device, dtype)
    return str(dtype).removeprefix("torch.")


def _constant_warning(cider: float | None, cache: Cache, references: References) -> str | None:
    """Return a warning if giving all images one fixed caption gets at least the model's CIDEr."""
    can_choose = cache.contents.training_rows and any(e.split == "val" for e in cache.examples)
    if cider is None or not can_choose:
        return None
    caption = cleaned([constant_caption(cache, references)])
    (floor,) = constant_ciders(*references.tokenize(caption))
    if cider > floor + 1e-6:
        return None
    return (
        f"The model does no better than giving every image the same training caption: its CIDEr is "
        f"{cider:.1f}, against {floor:.1f}. To see the other scores of that baseline, run "
        "sat-compare --baselines."
    )
