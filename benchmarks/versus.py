"""Compare this version's speed with another checkout's: `versus.py CHECKOUT [PART...]`.

Each version runs its own contenders in its own process, in turns, with this Python's libraries.
The part `phases` compares the commands' phases, such as validation and the checkpoint.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HIDDEN = shutil.ignore_patterns(".*")

# Each part's untimed and timed turns. In a turn, both versions get the same batches.
TURNS = {
    "training": (3, 21),
    "default_model": (6, 31),
    "transformer": (2, 11),
    "self_critical": (2, 9),
    "search": (3, 41),
    "extract": (1, 3),
}

# This runs in both versions, so it uses only what both have. It times the part named on each line.
WORKER = """
import functools, importlib.util, sys
from pathlib import Path

checkout, folder = map(Path, sys.argv[1:])
spec = importlib.util.spec_from_file_location("show_attend_tell", checkout / "__init__.py")
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
sys.path[:0] = [str(checkout / "benchmarks"), str(checkout / "tests")]
import bench, contenders, extraction, workload
from show_attend_tell.train.inputs.corpus import Corpus

bench.keep_freed_memory()
features = workload.make_cache(folder / "f.h5", 260, 8)
setup = functools.partial(contenders.Setup, features, bench.DEVICE)
steps = bench.STEPS // 4

def default_model():
    sizes = {"embed_size": 256, "hidden_size": 256, "attention_size": 64}
    model = setup(**sizes, word_dropout=0.1, dropout=0.45)
    rows = model.cache.training_rows(model.settings)
    corpus = Corpus.of(model.run.vocabulary, model.cache, rows)
    corpus.draw_by_consensus(3)
    model._batches = contenders.Batches(model.cache, corpus, 114, bench.DEVICE, contenders.Ranks())
    return contenders.training(model, steps)

parts = {
    "default_model": default_model,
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
        Worker(Path(__file__).resolve().parents[1], Path(scratch, "this")) as this_version,
        Worker(Path(other), Path(scratch, "other_version")) as other_version,
    ):
        for part in parts or [*TURNS, "phases"]:
            if part == "phases":
                shutil.copytree(other, Path(scratch, "show_attend_tell"), ignore=HIDDEN)
                phases = Path(__file__).with_name("phases.py")
                subprocess.run([sys.executable, phases, "--against", scratch], check=True)
                continue
            untimed, timed = TURNS[part]
            rates = [
                (this_version.rate(part), other_version.rate(part)) for _ in range(untimed + timed)
            ][untimed:]
            low, median, high = statistics.quantiles((a / b for a, b in rates), method="inclusive")
            print(
                f"{part:<18}{statistics.median(a for a, _ in rates):8,.1f}/s  "
                f"{median:.2f}× (quartiles {low:.2f} and {high:.2f})",
                flush=True,
            )
