"""METEOR 1.5 (Denkowski and Lavie, 2014) from the jar's statistics, which can be resampled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.evaluate.scores.java import JavaError, JavaProgram

# The jar's parameters for English, and its weights for exact, stem, synonym and paraphrase matches.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# Its 23 numbers. Pairs are (candidate, reference); a stage has content words, then function words.
_LENGTHS, _FUNCTION_WORDS, _STAGES, _CHUNKS, _MATCHED = (
    slice(0, 2),
    slice(2, 4),
    slice(4, 20),
    20,
    slice(21, 23),
)


def start_meteor() -> JavaProgram:
    arguments = "-Xmx2G -jar meteor-1.5.jar - - -stdio -l en -norm -a data/paraphrase-en.gz"
    return JavaProgram("meteor", arguments.split())


def meteor_statistics(
    program: JavaProgram, captions: Sequence[str], references: Sequence[Sequence[str]]
) -> NDArray[np.float64]:
    """Return the statistics of each tokenized caption against its best reference."""
    requests = [
        " ||| ".join(["SCORE", *(text.replace("|||", "") for text in (*texts, caption))])
        for caption, texts in zip(captions, references, strict=True)
    ]
    try:
        table = np.array([line.split() for line in program.exchange(requests)], np.float64)
    except ValueError as error:
        raise JavaError(f"METEOR's answer is not numbers ({error})") from None
    # When METEOR adds up a corpus, a perfect match counts no chunk.
    perfect = (table[:, _MATCHED] == table[:, _LENGTHS]).all(1) & (table[:, _CHUNKS] == 1)
    table[perfect, _CHUNKS] = 0
    return table


def meteor(total: NDArray[np.float64]) -> float:
    """×100, from `meteor_statistics` added over a corpus."""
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
