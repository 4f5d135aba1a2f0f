"""This version against another on the standard workload: `versus.py CHECKOUT [PART...]`.

Each version runs its own contenders in its own process, in turns, with this Python's libraries.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# Untimed turns, then timed ones. Both versions take as many, so that a pair has the same batches.
TURNS = {
    "training": (3, 21),
    "transformer": (2, 11),
    "self_critical": (2, 9),
    "search": (3, 41),
    "extract": (1, 3),
}

# Runs in both versions, so it uses only what both have. It times a part for each line it is sent.
WORKER = """
import functools, importlib.util, sys
from pathlib import Path

checkout, folder = map(Path, sys.argv[1:])
spec = importlib.util.spec_from_file_location("show_attend_tell", checkout / "__init__.py")
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
sys.path[:0] = [str(checkout / "benchmarks"), str(checkout / "tests")]
import bench, contenders, extraction, workload

bench.keep_freed_memory()
features = workload.make_cache(folder / "f.h5", 260, 8)
setup = functools.partial(contenders.Setup, features, bench.DEVICE)
steps = bench.STEPS // 4
parts = {
    "training": lambda: contenders.training(setup(), steps),
    "transformer": lambda: contenders.training(
        setup(architecture="transformer", attention_size=128), steps
    ),
    "self_critical": lambda: contenders.training(
        setup(objective="self-critical", learning_rate=0), steps
    ),
    "search": lambda: contenders.search(setup()),
    "extract": lambda: extraction.contenders(folder, bench.DEVICE, 8 * steps)[1],
}
works = {}
for name in map(str.strip, sys.stdin):
    if name not in works:
        works[name] = parts[name]()
    print(bench.rate(works[name]), flush=True)
"""


class Worker(subprocess.Popen):
    def __init__(self, checkout, folder):
        folder.mkdir()
        self.log = folder / "log.txt"
        with self.log.open("w") as log:
            super().__init__(
                [sys.executable, "-P", "-c", WORKER, checkout.resolve(), folder],
                env=os.environ | {"PYTHONPATH": ""},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def rate(self, part):
        if self.poll() is None:  # otherwise its log says why it has ended
            print(part, file=self.stdin, flush=True)
        return float(self.stdout.readline() or sys.exit(self.log.read_text()))


if __name__ == "__main__":
    other, *parts = sys.argv[1:]
    with (
        tempfile.TemporaryDirectory() as scratch,
        Worker(Path(__file__).resolve().parents[1], Path(scratch, "ours")) as ours,
        Worker(Path(other), Path(scratch, "theirs")) as theirs,
    ):
        for part in parts or TURNS:
            untimed, timed = TURNS[part]
            rates = [(ours.rate(part), theirs.rate(part)) for _ in range(untimed + timed)][untimed:]
            low, median, high = statistics.quantiles((a / b for a, b in rates), method="inclusive")
            print(
                f"{part:<18}{statistics.median(a for a, _ in rates):8,.1f}/s  "
                f"{median:.2f}× (quartiles {low:.2f} and {high:.2f})",
                flush=True,
            )
