"""Cached evaluations of earlier formats."""

from typing import Any

Stored = dict[str, Any]


def evaluation(stored: Stored) -> Stored | None:
    """An evaluation that a run keeps, from `details.json`. None if its scores must not stand."""
    if "format_version" in stored:
        return stored
    old, scores = stored["statistics"], stored["scores"]
    if scores.get("trained_on") and stored["split"] != "train":
        return None  # training images were scored, with a warning
    tables = {name: old[name] for name in ("bleu", "meteor") if old[name] is not None}
    tables |= {name: [100 * value for value in old[name]] for name in ("rouge_l", "cider")}
    if scores["images"] == 1:
        del tables["cider"]
        scores["cider"] = None
    decoding = {"no_repeat": 0, "repeats": "allow", "hard_read": "location"} | stored["decoding"]
    # Signatures said "-expected" of any model, and nothing of one that read a location.
    signed = dict(part.partition(":")[::2] for part in scores["signature"].split("|"))
    signed["decoding"] = signed["decoding"].removesuffix("-expected")
    if "hard" in signed["model"].replace(",", "+").split("+"):
        signed["decoding"] += f"-{decoding['hard_read']}"
    scores["signature"] = "|".join(f"{name}:{value}" for name, value in signed.items())
    return stored | {
        "format_version": 2,
        "decoding": decoding,
        "statistics": {"tokenizer": old["tokenizer"], "tables": tables},
        "image_ids": None,
        "code": None,
    }


def counts_alike(evaluation_version: int, references: list[str]) -> bool:
    """Whether an evaluation counted today's tokens. Old ones did in plain ASCII without markers."""
    plain = all(text.isascii() and not {"<", "["} & {*text} for text in references)
    return evaluation_version > 2 or plain
