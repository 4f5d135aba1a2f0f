"""`--jobs`: trainings side by side, each in a process with its share of the machine."""

import json
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.train.stages import train_stages

_FAILED = "Error: "


def side_by_side(runs: list[dict[str, Any]], jobs: int) -> list[str | None]:
    """For each set of `train_stages`' arguments: its error, or None."""
    jobs = min(jobs, len(runs))
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(jobs):
        free.put(slot)
    processes: list[subprocess.Popen[str]] = []
    starting, stopped = threading.Lock(), threading.Event()

    def train(arguments: dict[str, Any]) -> str | None:
        slot = free.get()
        try:
            with starting:
                if stopped.is_set():
                    return "not started"
                processes.append(process := _start(arguments, slot, jobs))
            return _follow(process, Path(arguments["out"]).name)
        finally:
            free.put(slot)

    with ThreadPoolExecutor(jobs) as pool:
        try:
            return list(pool.map(train, runs))
        finally:  # as after Ctrl-C. A run survives a kill at any moment.
            with starting:
                stopped.set()
            for process in processes:
                process.terminate()


def _start(arguments: dict[str, Any], slot: int, jobs: int) -> "subprocess.Popen[str]":
    cards = torch.cuda.device_count()
    if cards and arguments.get("device") in (None, "cuda"):
        arguments = arguments | {"device": f"cuda:{slot % cards}"}
    threads = str(max(1, torch.get_num_threads() // jobs))
    shared = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    # -P keeps the current folder from shadowing a library; `sys.path` finds the user's decoder.
    alike = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, json.dumps(arguments, default=os.fspath)],
        env=os.environ | shared | alike | {"TQDM_DISABLE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


def _follow(process: "subprocess.Popen[str]", name: str) -> str | None:
    """Pass on what it says, under its run's name, until it ends."""
    line = ""
    with process:
        for line in process.stdout or ():
            note(f"[{name}] {line.rstrip()}")
    if process.returncode < 0:
        return f"It was killed by signal {-process.returncode}, perhaps for lack of memory."
    return (line.strip().removeprefix(_FAILED) or "It failed.") if process.returncode else None


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        try:
            train_stages(**json.loads(sys.argv[1]))
            sys.exit(0)
        except (SatError, OSError) as error:
            note(_FAILED + " ".join(str(error).split()))
    sys.exit(1)
