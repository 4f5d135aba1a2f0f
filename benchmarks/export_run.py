"""Turn a run into a decoder that ships in the package: export_run.py RUN shared/NAME"""

import dataclasses
import shutil
import sys
from pathlib import Path

import safetensors.torch

from show_attend_tell.shared.store.run import BEST, METRICS, Run
from show_attend_tell.shared.store.trained_on import TRAINED_ON

run, folder = Run.open(Path(sys.argv[1])), Path(sys.argv[2])
dataclasses.replace(
    run,
    folder=folder,
    caches=[dataclasses.replace(cache, features=[]) for cache in run.caches],
    init_from=None,
).save()
halves = {name: tensor.half() for name, tensor in run.best_weights().items()}
(folder / BEST).write_bytes(safetensors.torch.save(halves))
shutil.copy(run.folder / METRICS, folder)
shutil.copy(run.folder / TRAINED_ON, folder)
