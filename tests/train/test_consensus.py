import math
import random
from collections import Counter

import numpy as np
import pytest
from support import words_of

from show_attend_tell.shared.text.ngrams import ngrams
from show_attend_tell.shared.text.tokenizer import Vocabulary, commonest_words
from show_attend_tell.train.inputs.consensus import consensus
from show_attend_tell.train.inputs.corpus import Corpus


def plain_consensus(photos):
    seen = Counter(
        g for own in photos for g in {g for c in own for n in range(1, 5) for g in ngrams(c, n)}
    )

    def unit(caption, n):
        vector = {g: k * math.log(len(photos) / seen[g]) for g, k in ngrams(caption, n).items()}
        return {g: w / (math.hypot(*vector.values()) or 1) for g, w in vector.items()}

    def cosine(a, b, n):
        return sum(w * unit(b, n).get(g, 0) for g, w in unit(a, n).items())

    for own in photos:
        for i, ours in enumerate(own):
            others = own[:i] + own[i + 1 :]
            total = sum(cosine(ours, other, n) for other in others for n in range(1, 5))
            yield 10 * total / 4 / max(len(others), 1)


@pytest.mark.parametrize(("seed", "longest"), [(0, 9), (1, 9), (2, 5), (3, 2), (4, 1)])
def test_it_equals_the_plain_definition(seed, longest):
    draw = random.Random(seed)
    photos = [
        [draw.choices(range(4), k=draw.randint(0, longest)) for _ in range(draw.randint(1, 5))]
        for _ in range(7)
    ]
    captions = [caption for own in photos for caption in own]
    found = consensus(
        np.array([word for caption in captions for word in caption]),
        np.repeat(np.arange(len(captions)), list(map(len, captions))),
        np.repeat(np.arange(len(photos)), list(map(len, photos))),
    )
    assert found.tolist() == pytest.approx(list(plain_consensus(photos)), abs=1e-9)


def test_an_epoch_draws_different_captions_and_mostly_those_that_agree():
    texts = {0: ["red dog runs", "odd words", "red dog sits", "red dog"], 5: ["a lone cat"]}
    vocabulary = Vocabulary(commonest_words(text.split() for own in texts.values() for text in own))
    corpus, drawn = Corpus(texts, vocabulary), Counter()
    corpus.draw_by_consensus(2)
    for seed in range(100):
        epoch = corpus.for_epoch(seed)
        targets = epoch.targets(np.arange(2))
        assert np.array_equal(targets, corpus.for_epoch(seed).targets(np.arange(2)))
        assert epoch.word_counts.tolist() == np.count_nonzero(targets, (0, 2)).tolist()
        drawn.update({" ".join(words_of(vocabulary, ids)) for ids in targets.reshape(-1, 4).T})
    assert (drawn.total(), drawn["a lone cat"], drawn[""]) == (400, 100, 100)
    assert drawn["odd words"] < 3 < 30 < min(drawn["red dog runs"], drawn["red dog sits"])
