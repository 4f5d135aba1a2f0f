"""This version against another on the standard workload: `versus.py CHECKOUT [PART...]`.

CHECKOUT has its own `.venv`. Each version runs its own contenders in its own process, in turns.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# Untimed turns, then timed ones. Both versions take as many, so that a pair has the same batches.
TURNS = {
    "training": (20, 41),
    "training_float32": (10, 21),
    "self_critical": (10, 21),
    "search": (3, 21),
    "extract": (1, 3),
}

# Runs in both versions, so it uses only what both have. It times a part for each line it is sent.
WORKER = """
import functools, sys
from pathlib import Path
import bench, contenders, extraction, workload

bench.keep_freed_memory()
folder = Path(sys.argv[1])
features = workload.make_cache(folder / "f.h5", 832, 128)
setup = functools.partial(contenders.Setup, features, bench.DEVICE)
steps = bench.STEPS // 4
parts = {
    "training": lambda: contenders.training(setup(), steps),
    "training_float32": lambda: contenders.training(setup(precision="float32"), steps),
    "self_critical": lambda: contenders.training(
        setup(objective="self-critical", learning_rate=0), steps
    ),
    "search": lambda: contenders.search(setup()),
    "extract": lambda: extraction.contenders(folder, bench.DEVICE, 32)[1],
}
works = {}
for name in map(str.strip, sys.stdin):
    if name not in works:
        works[name] = parts[name]()
    print(bench.rate(works[name]), flush=True)
"""


def worker(checkout, folder):
    folder.mkdir()
    paths = os.pathsep.join(str(checkout / name) for name in ("benchmarks", "tests"))
    return subprocess.Popen(
        [checkout / ".venv/bin/python", "-P", "-c", WORKER, folder],
        env=os.environ | {"PYTHONPATH": paths},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def rate(process, part):
    print(part, file=process.stdin, flush=True)
    return float(process.stdout.readline())


if __name__ == "__main__":
    other, *parts = sys.argv[1:]
    with (
        tempfile.TemporaryDirectory() as scratch,
        worker(Path(__file__).resolve().parents[1], Path(scratch, "ours")) as ours,
        worker(Path(other).resolve(), Path(scratch, "theirs")) as theirs,
    ):
        for part in parts or TURNS:
            untimed, timed = TURNS[part]
            rates = [(rate(ours, part), rate(theirs, part)) for _ in range(untimed + timed)][
                untimed:
            ]
            low, median, high = statistics.quantiles((a / b for a, b in rates), method="inclusive")
            print(
                f"{part:<18}{statistics.median(a for a, _ in rates):8,.1f}/s  "
                f"{median:.2f}× (quartiles {low:.2f} and {high:.2f})",
                flush=True,
            )
