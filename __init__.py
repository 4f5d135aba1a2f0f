"""Show, Attend and Tell (Xu et al., 2015). Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from show_attend_tell.evaluate.captioner import Captioner
    from show_attend_tell.evaluate.compare.comparison import compare_runs
    from show_attend_tell.evaluate.evaluation import evaluate_run
    from show_attend_tell.evaluate.scores.predictions import score_captions
    from show_attend_tell.extract.arrays import write_cache
    from show_attend_tell.extract.extraction import extract_features
    from show_attend_tell.shared.messages import SatError
    from show_attend_tell.shared.model.contract import Decoder, ParallelDecoder, Step
    from show_attend_tell.shared.model.layers import (
        AdditiveAttention,
        GRUCell,
        LSTMCell,
        RecurrentLinear,
    )
    from show_attend_tell.shared.model.lstm import LSTMDecoder
    from show_attend_tell.shared.model.search.decoding import Caption
    from show_attend_tell.shared.model.transformer import TransformerDecoder
    from show_attend_tell.shared.settings import Settings
    from show_attend_tell.train.dataset import FeatureDataset
    from show_attend_tell.train.sweep import train_recipe
    from show_attend_tell.train.training import train_decoder

__all__ = [
    "AdditiveAttention",
    "Caption",
    "Captioner",
    "Decoder",
    "FeatureDataset",
    "GRUCell",
    "LSTMCell",
    "LSTMDecoder",
    "ParallelDecoder",
    "RecurrentLinear",
    "SatError",
    "Settings",
    "Step",
    "TransformerDecoder",
    "compare_runs",
    "evaluate_run",
    "extract_features",
    "score_captions",
    "train_decoder",
    "train_recipe",
    "write_cache",
]

# Imported on first use, so that `--help` and `import show_attend_tell` do not wait for torch.
_HOMES = {
    "AdditiveAttention": "shared.model.layers",
    "Caption": "shared.model.search.decoding",
    "Captioner": "evaluate.captioner",
    "Decoder": "shared.model.contract",
    "FeatureDataset": "train.dataset",
    "GRUCell": "shared.model.layers",
    "LSTMCell": "shared.model.layers",
    "LSTMDecoder": "shared.model.lstm",
    "ParallelDecoder": "shared.model.contract",
    "RecurrentLinear": "shared.model.layers",
    "SatError": "shared.messages",
    "Settings": "shared.settings",
    "Step": "shared.model.contract",
    "TransformerDecoder": "shared.model.transformer",
    "compare_runs": "evaluate.compare.comparison",
    "evaluate_run": "evaluate.evaluation",
    "extract_features": "extract.extraction",
    "score_captions": "evaluate.scores.predictions",
    "train_decoder": "train.training",
    "train_recipe": "train.sweep",
    "write_cache": "extract.arrays",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
