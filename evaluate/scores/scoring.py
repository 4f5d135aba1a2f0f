"""BLEU, METEOR, ROUGE-L and CIDEr as the COCO toolkit computes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from show_attend_tell import __version__
from show_attend_tell.evaluate.scores.java import GET_JAVA, JavaError, ptb_tokenize
from show_attend_tell.evaluate.scores.metrics import STANDARD, Captioned, Table
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.text.ngrams import bleu
from show_attend_tell.shared.text.words import MARKER, TOKENIZER_VERSION, scored_tokens
from show_attend_tell.shared.text.writing import (
    as_seen,
    is_english,
    is_turkish,
    lacks_spaces,
    lower,
)

METRICS = {metric.name: metric.label for metric in STANDARD}
FEW_IMAGES = 100

Scores = dict[str, Any]  # what --json prints


@dataclass(frozen=True)
class Statistics:
    """What each image adds to each score, so that any resample of the images can be scored."""

    tokenizer: str
    tables: dict[str, Table]  # without those of the metrics that do not apply
    tokenizer_version: int = TOKENIZER_VERSION

    def __len__(self) -> int:
        return len(next(iter(self.tables.values())))

    @property
    def cider(self) -> Table:
        """Each image's, on the toolkit's scale."""
        return self.tables["cider"] / 100

    def metrics(self, images: NDArray[np.int64] | slice = slice(None)) -> dict[str, float | None]:
        """The scores of all the images, or of those at these places."""
        rows = {name: table[images] for name, table in self.tables.items()}
        return {m.name: m.score(rows[m.table]) if m.table in rows else None for m in STANDARD}

    def scores(self, settings: dict[str, object]) -> Scores:
        """With a signature of `settings` and of how they were scored."""
        signed = settings | {"tokenizer": self.tokenizer, "version": __version__}
        unpenalised = bleu(self.tables["bleu"].sum(0), brevity_penalty=False)
        return {
            **self.metrics(),
            "bleu_without_brevity_penalty": unpenalised.tolist(),
            "images": len(self),
            "signature": "|".join(f"{name}:{value}" for name, value in signed.items()),
        }


def measure(
    candidates: Sequence[str], references: Sequence[Sequence[str]], tokenizer: str = "words"
) -> Statistics:
    """Score one raw caption for each image against that image's raw references."""
    if len(candidates) < FEW_IMAGES:
        note(f"CIDEr weighs words by the set, so with under {FEW_IMAGES} images it says little.")
    name, texts = _tokenized(candidates, [text for own in references for text in own], tokenizer)
    remaining = iter(texts)
    ours = list(islice(remaining, len(candidates)))
    theirs = [list(islice(remaining, len(each))) for each in references]
    if not any(map(any, theirs)):
        raise SatError("The references hold no words, so there is nothing to score against.")

    captioned, distinct = Captioned(name, ours, theirs), {m.table: m for m in STANDARD}
    found = {table: metric.statistics(captioned) for table, metric in distinct.items()}
    return Statistics(name, {k: np.array(v, np.float64) for k, v in found.items() if v is not None})


def _tokenized(
    candidates: Sequence[str], references: Sequence[str], tokenizer: str
) -> tuple[str, list[str]]:
    """The references choose the tokeniser, so that all systems are scored alike."""
    captions = [as_seen(caption) for caption in (*candidates, *references)]
    if any(map(MARKER.search, captions)):
        note("Start, end and padding tokens were removed before scoring.")
        captions = [MARKER.sub(" ", caption) for caption in captions]
    if tokenizer == "chars":
        note("Scores count characters. METEOR is missing, as it is defined on English words.")
    elif is_english(references):
        try:
            return "ptb-java", ptb_tokenize(captions)
        except JavaError as error:
            note(
                f"{error}, so METEOR is missing and the other scores use the Python tokeniser "
                f"instead of the COCO toolkit's. {GET_JAVA}"
            )
    else:
        note(
            "The references are not in English. METEOR and the COCO toolkit's tokeniser are for "
            "English, so METEOR is missing and the other scores use the Python tokeniser."
        )
    if tokenizer == "words" and lacks_spaces(references):
        note(
            "The references have no spaces, so each sentence counts as one word and these scores "
            "say little. --tokenizer chars counts characters, in sat-train and in sat-score."
        )
    if is_turkish(captions):
        captions = [lower(caption, turkish=True) for caption in captions]
    return f"python-{tokenizer}", [" ".join(scored_tokens(text, tokenizer)) for text in captions]


def score_table(scores: Scores) -> str:
    """The scores as a person reads them."""
    values = ("-" if scores[name] is None else f"{scores[name]:.1f}" for name in METRICS)
    widths = [max(7, len(label)) for label in METRICS.values()]
    unpenalised = " ".join(f"{value:.1f}" for value in scores["bleu_without_brevity_penalty"])
    return "\n".join(
        [
            "  ".join(map(str.rjust, METRICS.values(), widths)),
            "  ".join(map(str.rjust, values, widths)),
            f"BLEU-1 to 4 without the brevity penalty: {unpenalised}",
            f"{scores['images']:,} images; {scores['signature']}",
        ]
    )
