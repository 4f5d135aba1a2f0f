"""Time each phase of `sat-train` and `sat-evaluate`, in real processes, as a user waits for them.

    python benchmarks/phases.py [--features CACHE] [--against FOLDER]

Without `--features`, it makes a small cache of random features. FOLDER holds another version of
the package as `show_attend_tell`. The two versions then take turns, also epoch by epoch, and the
ratio is the median over the turns. A first round fills the caches on disk, and is not counted.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

# Runs sat-train, and reports on standard output as each epoch's progress bar opens, first moves
# and closes. That needs nothing from inside the package, so it works for any version. Before each
# epoch but the first, it waits for its turn.
TRAIN = """
import sys, tqdm

def report(event):
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    print("EVENT", event, flush=True)

class Bar(tqdm.tqdm):
    def __init__(self, *arguments, desc="", **options):
        self.is_epoch, self.moved = desc.startswith("Epoch"), False
        if self.is_epoch and desc != "Epoch 1":
            report("saved")
            input()
        super().__init__(*arguments, desc=desc, **options)

    def update(self, n=1):
        if self.is_epoch and not self.moved:
            self.moved = True
            report("first step")

    def __exit__(self, *error):
        if self.is_epoch:
            report("last step")

tqdm.tqdm = Bar
from show_attend_tell.train.command import main
main()
"""
EVALUATE = "from show_attend_tell.evaluate.commands.evaluate import main; main()"
# Writes 400 grids of VGG's shape, each with five captions of Flickr8k's usual length. Each version
# writes its own cache, because an older version cannot read a newer format.
RANDOM_CACHE = """
import numpy as np
from show_attend_tell import write_cache

random = np.random.default_rng(0)
grids = random.random((400, 14, 14, 512), np.float32)
captions = [
    [" ".join(f"w{word}" for word in random.zipf(1.3, 11) % 2000) for _ in range(5)]
    for _ in grids
]
ids, splits = [f"{row}.jpg" for row in range(400)], ["train"] * 300 + ["val", "test"] * 50
write_cache(grids, ids, captions, splits=splits, encoder="random", out="feats.h5")
"""


class Version:
    """One version of the package, with its own working folder and its times by phase."""

    def __init__(self, folder, features, package=None):
        self.folder, self.seconds = folder, defaultdict(list)
        self.environment = os.environ | ({"PYTHONPATH": str(package.resolve())} if package else {})
        folder.mkdir()
        self.features = features.resolve() if features else self.write_random_cache()

    def write_random_cache(self):
        with self.start(RANDOM_CACHE) as process:
            process.communicate()
        if process.returncode:
            self.fail()
        return self.folder / "feats.h5"

    def start(self, program, *arguments):
        with (self.folder / "log.txt").open("w") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-c", program, *map(str, arguments)],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def fail(self):
        sys.exit((self.folder / "log.txt").read_text("utf-8"))

    def wait_for(self, process, event):
        if f"EVENT {event}\n" not in iter(process.stdout.readline, ""):
            self.fail()
        return time.perf_counter()

    def time_to_first_step(self):
        shutil.rmtree(self.folder / "start", ignore_errors=True)
        started = time.perf_counter()
        with self.start(TRAIN, "--features", self.features, "--out", "start") as process:
            seconds = self.wait_for(process, "first step") - started
            process.kill()
        self.seconds["sat-train, from start to the end of the first step"].append(seconds)

    def time_epochs(self, count):
        """Train `count` timed epochs between two untimed ones, and yield after each epoch."""
        flags = ["--out", "run", "--epochs", count + 2, "--patience", count + 2]
        with self.start(TRAIN, "--features", self.features, *flags) as process:
            self.wait_for(process, "saved")
            for _ in range(count):
                yield
                started = time.perf_counter()
                print(file=process.stdin, flush=True)
                trained = self.wait_for(process, "last step")
                saved = self.wait_for(process, "saved")
                self.seconds["An epoch's steps"].append(trained - started)
                self.seconds["Validation and checkpoint"].append(saved - trained)
            process.kill()  # the last epoch is only there to mark the end of the one before

    def time_evaluation(self, phase, run, status):
        shutil.rmtree(self.folder / run / "evaluations", ignore_errors=True)
        started = time.perf_counter()
        with self.start(EVALUATE, "--run", run, "--split", "test") as process:
            process.communicate()
        self.seconds[phase].append(time.perf_counter() - started)
        if process.returncode != status:
            self.fail()


def measure(versions, rounds, epochs):
    for _ in range(rounds + 1):
        for version in versions:
            version.time_to_first_step()
    trainings = [version.time_epochs(epochs) for version in versions]
    for _ in range(epochs + 1):
        for training in trainings:
            next(training, None)
    for _ in range(rounds + 1):
        for version in versions:
            version.time_evaluation("sat-evaluate --split test, from start to exit", "run", 0)
            version.time_evaluation("The error for a missing run", "missing", 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--features", type=Path, help="a cache with a test split")
    parser.add_argument("--against", type=Path, help="a folder with another show_attend_tell")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each command")
    parser.add_argument("--epochs", type=int, default=2, help="timed epochs")
    flags = parser.parse_args()
    if flags.against and not (flags.against / "show_attend_tell").is_dir():
        parser.error(f"{flags.against} holds no folder called show_attend_tell")

    with tempfile.TemporaryDirectory() as scratch:
        versions = [Version(Path(scratch, "this"), flags.features)]
        if flags.against:
            versions.append(Version(Path(scratch, "other"), flags.features, flags.against))
        measure(versions, flags.rounds, flags.epochs)

    for phase in versions[0].seconds:
        counted = flags.epochs if phase.startswith(("An epoch", "Validation")) else flags.rounds
        this, *others = (version.seconds[phase][-counted:] for version in versions)
        line = f"{phase:<52}{median(this):8.2f} s"
        for other in others:
            ratio = median(theirs / ours for ours, theirs in zip(this, other, strict=True))
            line += f", against {median(other):.2f} s: {ratio:.2f}× as fast"
        print(line)


if __name__ == "__main__":
    main()
