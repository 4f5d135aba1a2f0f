"""A worker process of `--jobs`. It reads one run per line from standard input, and trains it."""

import json
import os
import queue
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.runtime.memory import collect_garbage_less_often, keep_freed_memory
from show_attend_tell.train.folder.stored_plan import Training
from show_attend_tell.train.jobs import DONE, FAILED
from show_attend_tell.train.loop import Machine
from show_attend_tell.train.runner import cache_opener, train_stages


def _read_requests() -> queue.SimpleQueue[str]:
    """Return a queue of the lines that the parent process sends, filled by a background thread.

    This worker process exits when the parent closes the pipe.
    """
    # On Windows, a DLL that inspects standard input as it loads, as SciPy's does, hangs while a
    # thread is reading there. So the pipe moves to another descriptor, and the null device takes
    # its place.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read() -> None:
        with suppress(OSError):
            for line in os.fdopen(pipe, encoding="utf-8"):
                requests.put(line.strip())
        # The parent process has died. Exiting at once is safe, because the run can be resumed from
        # its last checkpoint.
        os._exit(1)

    threading.Thread(target=read, daemon=True).start()
    return requests


def main() -> None:
    """Train the requested runs until an empty line arrives, or one fails."""
    requests, machine = _read_requests(), Machine(*json.loads(sys.argv[1]))
    keep_freed_memory()
    collect_garbage_less_often()
    open_caches = cache_opener()
    while request := requests.get():
        stored, folder, resume = json.loads(request)
        training = replace(Training.from_json(stored, Path(folder)), resume=resume)
        train_stages(training, machine, open_caches)
        note(DONE)


if __name__ == "__main__":
    try:
        main()
    except (SatError, OSError) as error:
        sys.exit(FAILED + " ".join(str(error).split()))
    except KeyboardInterrupt:
        sys.exit(1)
