"""Upgrades for cached evaluations of earlier formats."""

from typing import Any

Stored = dict[str, Any]


def evaluation(stored: Stored) -> Stored | None:
    """Return an evaluation's `details.json` with today's keys, or None if it is invalid."""
    upgraded = stored if "format_version" in stored else _from_unversioned(stored)
    if upgraded is None or upgraded["format_version"] >= 4:
        return upgraded
    requested = upgraded["decoding"]["precision"]
    return upgraded | {"precision": "unknown" if requested == "auto" else requested}


def _from_unversioned(stored: Stored) -> Stored | None:
    old, scores = stored["statistics"], stored["scores"]
    if scores.get("trained_on") and stored["split"] != "train":
        return None  # discard old scores that were computed partly on training images
    tables = {name: old[name] for name in ("bleu", "meteor") if old[name] is not None}
    tables |= {name: [100 * value for value in old[name]] for name in ("rouge_l", "cider")}
    if scores["images"] == 1:
        del tables["cider"]
        scores["cider"] = None
    decoding = {"no_repeat": 0, "repeats": "allow", "hard_read": "location"} | stored["decoding"]
    # Update the signature (the text that records how a score was computed). Only hard-attention
    # models now get a suffix, "-expected" or "-location". Old signatures had "-expected" on
    # soft-attention models too, and never had "-location".
    fields = dict(part.partition(":")[::2] for part in scores["signature"].split("|"))
    fields["decoding"] = fields["decoding"].removesuffix("-expected")
    if "hard" in fields["model"].replace(",", "+").split("+"):
        fields["decoding"] += f"-{decoding['hard_read']}"
    scores["signature"] = "|".join(f"{name}:{value}" for name, value in fields.items())
    return stored | {
        "format_version": 2,
        "decoding": decoding,
        "statistics": {"tokenizer": old["tokenizer"], "tables": tables},
        "image_ids": None,
        "code": None,
    }


def has_current_tokens(evaluation_version: int, references: list[str]) -> bool:
    """Return whether the evaluation tokenized these references as the current version does.

    Before format 3, that holds only for ASCII text without tokens such as <start> and [CLS].
    """
    plain = all(text.isascii() and not {"<", "["} & {*text} for text in references)
    return evaluation_version > 2 or plain
