"""Measures how well scores agree with people's ratings, as Kendall's tau-c on Flickr8k-Expert.

The ratings are from Hodosh et al. (2013). As in Hessel et al. (2021), each of a pair's three
ratings counts, and pairs whose caption is one of the image's references are left out.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.metrics import Cider
from show_attend_tell.evaluate.scores.scoring import Scorer
from show_attend_tell.evaluate.scores.siglip import SigLIP
from show_attend_tell.shared.store.cache import Cache


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="A Flickr8k cache that has the test images")
    parser.add_argument("text", type=Path, help="The folder Flickr8k_text")
    arguments = parser.parse_args()

    def table(name):
        return [line.split("\t") for line in (arguments.text / name).read_text().splitlines()]

    cache, captions = Cache(arguments.cache), dict(table("Flickr8k.token.txt"))
    pairs = [line for line in table("ExpertAnnotations.txt") if not line[1].startswith(line[0])]
    ratings = np.array([line[2:] for line in pairs], int)
    row_of = {Path(example.id).name: row for row, example in enumerate(cache.examples)}
    rows = [row_of[line[0]] for line in pairs]
    references = [cache.examples[row].captions for row in rows]
    scorer = Scorer(references, "words", ScoredImages.in_cache(cache, rows))
    captioned = scorer.metric_input([captions[line[1]] for line in pairs])
    print(f"{len(pairs):,} pairs; {cache.encoding.encoder}, {cache.encoding.resize}")
    for metric in Cider(), SigLIP():
        scores = np.repeat(metric.statistics(captioned), ratings.shape[1])
        tau = kendalltau(scores, ratings.flatten(), variant="c").statistic
        print(f"{metric.label}: {100 * tau:.1f}", flush=True)


if __name__ == "__main__":
    main()
