"""`--jobs`: trainings side by side, each in a process with its share of the machine."""

import json
import math
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from show_attend_tell.shared.messages import note
from show_attend_tell.train.folder.stored_plan import Training
from show_attend_tell.train.loop import Machine

FAILED = "Error: "


def side_by_side(trainings: list[Training], machine: Machine, jobs: int) -> list[str | None]:
    """For each training: its error, or None."""
    jobs = min(jobs, len(trainings))
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(jobs):
        free.put(slot)
    processes: list[subprocess.Popen[str]] = []
    starting, stopped = threading.Lock(), threading.Event()

    def train(training: Training) -> str | None:
        slot = free.get()
        try:
            with starting:
                if stopped.is_set():
                    return "not started"
                processes.append(process := _start(training, machine, slot, jobs))
            return _follow(process, training.folder.name if training.folder else "")
        finally:
            free.put(slot)

    with ThreadPoolExecutor(jobs) as pool:
        try:
            return list(pool.map(train, trainings))
        finally:  # as after Ctrl-C. A run survives a kill at any moment.
            with starting:
                stopped.set()
            for process in processes:
                process.terminate()


def _start(training: Training, machine: Machine, slot: int, jobs: int) -> "subprocess.Popen[str]":
    cards = torch.cuda.device_count()
    if cards and machine.device in (None, "cuda"):
        machine = machine._replace(device=f"cuda:{slot % cards}", sharers=math.ceil(jobs / cards))
    else:
        machine = machine._replace(sharers=jobs)
    job = [training.as_json(), str(training.folder), training.resume, machine]
    threads = str(max(1, torch.get_num_threads() // jobs))
    shared = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    # -P keeps the current folder from shadowing a library; `sys.path` finds the user's decoder.
    alike = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "show_attend_tell.train.job", json.dumps(job)],
        env=os.environ | shared | alike | {"TQDM_DISABLE": "1"},
        stdin=subprocess.PIPE,  # it closes when this process ends, however that happens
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
        process.wait()
    if process.returncode < 0:
        return f"It was killed by signal {-process.returncode}, perhaps for lack of memory."
    return (line.strip().removeprefix(FAILED) or "It failed.") if process.returncode else None
