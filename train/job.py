"""The program that `jobs.py` starts for each training."""

import json
import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.runtime.memory import keep_freed_memory
from show_attend_tell.train.folder.stored_plan import Training
from show_attend_tell.train.jobs import FAILED
from show_attend_tell.train.loop import Machine
from show_attend_tell.train.training import train_stages


def _end_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)  # a run survives a kill at any moment


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    keep_freed_memory()
    stored, folder, resume, machine = json.loads(sys.argv[1])
    with suppress(KeyboardInterrupt):
        try:
            training = replace(Training.from_json(stored, Path(folder)), resume=resume)
            train_stages(training, Machine(*machine))
            sys.exit(0)
        except (SatError, OSError) as error:
            note(FAILED + " ".join(str(error).split()))
    sys.exit(1)
