"""Stage two: train a decoder from the cache."""

from pathlib import Path
from typing import Any

from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.options import require_known
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.one_run import Features, train_run
from show_attend_tell.train.stages import stored_stages, train_stages, unfinished_training


def train_decoder(
    features: Features = None,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    init_from: StrPath | None = None,
    device: str | None = None,
    graphs: bool = True,
    tensorboard: bool = False,
    **settings: Any,
) -> Path:
    """Train one run, on one cache or several, and return its folder.

    The arguments are `sat-train`'s flags; `settings` are the fields of `Settings`.
    """
    require_known(Settings, settings)
    common: dict[str, Any] = {"features": features, "resume": resume, "init_from": init_from}
    common |= {"device": device, "graphs": graphs, "tensorboard": tensorboard}
    if resume and (folder := unfinished_training(optional_path(out))):
        return train_stages(stored_stages(folder, settings), folder, **common)
    return train_run(out=out, **common, **settings)
