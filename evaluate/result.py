"""A finished evaluation, as the views take it."""

from typing import NamedTuple

from show_attend_tell.evaluate.saved import Evaluation
from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.model.search.decoding import Caption
from show_attend_tell.shared.run import Run


class Evaluated(NamedTuple):
    runs: list[Run]
    cache: Cache
    rows: list[int]
    captions: list[Caption]
    evaluation: Evaluation
