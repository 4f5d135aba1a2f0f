"""Turn a run into the decoder that ships in the package: export_pretrained.py RUN"""

import dataclasses
import shutil
import sys
from pathlib import Path

import safetensors.torch

from show_attend_tell.shared.run import BEST, METRICS, PRETRAINED, Run
from show_attend_tell.shared.trained_on import TRAINED_ON

run = Run.open(Path(sys.argv[1]))
dataclasses.replace(run, folder=PRETRAINED, features=[]).save()
halves = {name: tensor.half() for name, tensor in run.best_weights().items()}
(PRETRAINED / BEST).write_bytes(safetensors.torch.save(halves))
shutil.copy(run.folder / METRICS, PRETRAINED)
shutil.copy(run.folder / TRAINED_ON, PRETRAINED)
