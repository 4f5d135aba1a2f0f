"""METEOR 1.5 (Denkowski and Lavie, 2014).

The Java program aligns each caption with its references and returns counts. The score is computed
from those counts here, so that any resample of the images can be scored without Java.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.evaluate.scores.java import JavaError, JavaProgram
from show_attend_tell.evaluate.scores.paraphrases import paraphrase_table

# METEOR's parameters for English, and its weights for exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# METEOR returns 23 counts for each caption, and the constants below index them. Most counts come in
# pairs: one for the caption, and one for the reference.
_LENGTHS, _FUNCTION_WORDS = slice(0, 2), slice(2, 4)
# For each of the four kinds of match: a pair of counts for content words, then for function words.
_STAGES = slice(4, 20)
_CHUNKS, _MATCHED = 20, slice(21, 23)


def start_meteor(references: Sequence[str]) -> JavaProgram:
    """Start METEOR's Java program, loading only the paraphrases that can match these references."""
    arguments = "-Xmx2G -jar meteor-1.5.jar - - -stdio -l en -norm -a"
    return JavaProgram("meteor", [*arguments.split(), str(paraphrase_table(references))])


def meteor_statistics(
    program: JavaProgram, captions: Sequence[str], references: Sequence[Sequence[str]]
) -> NDArray[np.float64]:
    """Return METEOR's match counts for each tokenized caption against its best reference."""
    requests = [
        " ||| ".join(["SCORE", *(text.replace("|||", "") for text in (*texts, caption))])
        for caption, texts in zip(captions, references, strict=True)
    ]
    try:
        table = np.array([line.split() for line in program.exchange(requests)], np.float64)
    except ValueError as error:
        raise JavaError(f"The METEOR program printed text, not numbers ({error})") from None
    # METEOR's corpus score gives no fragmentation penalty to a caption that matches its reference
    # completely, so count zero chunks (runs of adjacent matched words) for such a caption.
    perfect = (table[:, _MATCHED] == table[:, _LENGTHS]).all(1) & (table[:, _CHUNKS] == 1)
    table[perfect, _CHUNKS] = 0
    return table


def meteor_score(total: NDArray[np.float64]) -> float:
    """Return METEOR, from 0 to 100, given `meteor_statistics` summed over the images."""
    content, function = np.tensordot(_STAGE_WEIGHTS, total[_STAGES].reshape(4, 2, 2), 1)
    matches = _DELTA * content + (1 - _DELTA) * function
    if not matches.all():
        return 0.0
    function_words = total[_FUNCTION_WORDS]
    lengths = _DELTA * (total[_LENGTHS] - function_words) + (1 - _DELTA) * function_words
    precision, recall = matches / lengths
    mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = total[_CHUNKS] / total[_MATCHED].mean()
    return float(100 * mean * (1 - _GAMMA * fragmentation**_BETA))
