"""Scoring of lists of captions, for the tests."""

from show_attend_tell.evaluate.scores.scoring import Scorer


def measure(captions, references, unit="words", **options):
    return Scorer(references, unit, **options).statistics(captions)
