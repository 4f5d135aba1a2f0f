"""`--jobs`: training runs in parallel, in worker processes that share the cores or the GPUs."""

import json
import math
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import torch

from show_attend_tell.shared.messages import note
from show_attend_tell.shared.runtime.device import gpu_count
from show_attend_tell.train.folder.stored_plan import Training
from show_attend_tell.train.loop import Machine

# A worker prints DONE after each run. If a run fails, it prints FAILED and the cause, and exits.
DONE, FAILED = "<sat-train worker: done>", "Error: "


def train_in_parallel(
    trainings: list[Training], machine: Machine, device: torch.device, jobs: int
) -> list[str | None]:
    """Train the runs, `jobs` at a time. Return each one's error, or None where it succeeded."""
    jobs = min(jobs, len(trainings))
    errors: list[str | None] = [None] * len(trainings)
    waiting = list(enumerate(trainings))
    workers: list[_Worker] = []
    lock = threading.Lock()  # guards `waiting` and `workers`

    def fill_slot(slot: int) -> None:
        worker = None
        while True:
            with lock:
                if not waiting:
                    break
                index, training = waiting.pop(0)
                if worker is None or worker.has_exited():
                    workers.append(worker := _Worker(_share(machine, device, slot, jobs), jobs))
            errors[index] = worker.train(training)
        if worker:
            worker.close()

    with ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(fill_slot, range(jobs)))
        finally:
            # Kill the workers, for example after Ctrl-C. This is safe, because a run can be resumed
            # after being killed at any moment.
            with lock:
                waiting.clear()
            for worker in workers:
                worker.kill()
    return errors


def _share(machine: Machine, device: torch.device, slot: int, jobs: int) -> Machine:
    """Assign a device to a worker. Unless the user named one GPU, workers take the GPUs in turn."""
    if device.type == "cuda" and machine.device in (None, "cuda"):
        gpus = gpu_count()
        return machine._replace(device=f"cuda:{slot % gpus}", jobs_on_device=math.ceil(jobs / gpus))
    return machine._replace(device=str(device), jobs_on_device=jobs)


class _Worker:
    """A worker process that trains several runs in turn, and so loads the data only once."""

    def __init__(self, machine: Machine, jobs: int) -> None:
        threads = str(max(1, torch.get_num_threads() // jobs))
        environment = os.environ | {
            "OMP_NUM_THREADS": threads,
            "MKL_NUM_THREADS": threads,
            # So that the worker can import a custom decoder.
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "PYTHONIOENCODING": "utf-8",
            "PYTHONUNBUFFERED": "1",
            "TQDM_DISABLE": "1",
        }
        self._process = subprocess.Popen(
            # -P stops a file in the current folder from shadowing a library.
            [sys.executable, "-P", "-m", "show_attend_tell.train.worker", json.dumps(machine)],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def train(self, training: Training) -> str | None:
        """Train a run in the worker, and return its error message, or None if it succeeds.

        The worker's output is printed with the run's name as a prefix.
        """
        assert training.folder is not None
        self._send(json.dumps([training.as_json(), str(training.folder), training.resume]))
        line = ""
        for line in self._process.stdout or ():
            if line.rstrip().endswith(DONE):
                return None
            note(f"[{training.folder.name}] {line.rstrip()}")
        self.close()
        if (status := self._process.returncode) < 0:
            return (
                f"The worker was killed by signal {-status}, perhaps for lack of memory. "
                "Lower --jobs."
            )
        return line.strip().removeprefix(FAILED) or f"The worker ended with exit status {status}."

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def close(self) -> None:
        """Ask the process to exit, wait for it, and close its pipes."""
        with suppress(OSError), self._process:  # closing a dead process's pipe may fail
            if not self.has_exited():
                self._send("")
                for line in self._process.stdout or ():
                    note(line.rstrip())
        self._process.wait()

    def kill(self) -> None:
        self._process.kill()

    def _send(self, line: str) -> None:
        # If the worker has died, the error is reported when its output is read.
        with suppress(OSError):
            print(line, file=self._process.stdin, flush=True)
