"""Speed as ratios measured in one run: `make bench`, or `bench.py PART...` for some parts.

Contenders take turns in one process, and each figure is the median over the rounds, since a shared
machine's speed drifts. `docs/speed.md` defines the workload.
"""

# ruff: noqa: E402

from show_attend_tell.shared.runtime.threads import yield_idle_threads

yield_idle_threads()  # as the commands do, before they import torch

import importlib.util
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import contenders
import counting
import extraction
import torch
import workload
from contenders import Setup

from show_attend_tell import train_decoder
from show_attend_tell.shared.model.fast.kernels import plain_kernels
from show_attend_tell.shared.runtime.device import choose_device, product_dtype
from show_attend_tell.shared.runtime.memory import keep_freed_memory
from show_attend_tell.shared.store.run import Run

DEVICE = choose_device(None)
STEPS = 8 if DEVICE.type == "cpu" else 192
ROUNDS = 7
ROOT = Path(__file__).resolve().parents[1]


def rate(work):
    synchronize()
    start = time.perf_counter()
    done = work()
    synchronize()
    return done / (time.perf_counter() - start)


def synchronize():
    if DEVICE.type != "cpu":
        torch.accelerator.synchronize()


def warm_up(work, seconds=3):
    """Run untimed, since the first steps compile kernels, capture graphs and allocate memory."""
    rate(work)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        rate(work)


def race(unit, against, rounds=ROUNDS, **works):
    """Print each contender's rate, and its ratio to each of those named in `against`."""
    for work in works.values():
        warm_up(work)
    rates = [{name: rate(work) for name, work in works.items()} for _ in range(rounds)]
    for name in works:
        line = f"  {name:<22}{statistics.median(r[name] for r in rates):10,.1f} {unit}/s"
        for base in against if name not in against else ():
            ratios = sorted(r[name] / r[base] for r in rates)
            line += (
                f"  {statistics.median(ratios):6.2f}× {base} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            )
        print(line, flush=True)


def training(features):
    race(
        "captions",
        ["textbook", "limit"],
        textbook=contenders.textbook_training(Setup(features, DEVICE), STEPS // 4),
        soft=contenders.training(Setup(features, DEVICE), STEPS),
        limit=contenders.product_limit(DEVICE),
    )


def default_model(features):
    """Time the model that the plain command trains, against the textbook at the same sizes."""
    setups = [Setup(features, DEVICE, **workload.DEFAULT_MODEL) for _ in range(2)]
    race(
        "captions",
        ["textbook"],
        textbook=contenders.textbook_training(setups[0], STEPS // 4),
        default=contenders.training(setups[1], STEPS),
    )


def variants(features):
    large = workload.make_cache(features.with_name("large.h5"), 832, 1, words=9996)
    self_critical = Setup(features, DEVICE, objective="self-critical", learning_rate=0)
    race(
        "captions",
        ["soft"],
        rounds=3,
        soft=contenders.training(Setup(features, DEVICE), STEPS),
        hard=contenders.training(Setup(features, DEVICE, attention="hard"), STEPS),
        transformer=contenders.training(Setup(features, DEVICE, architecture="transformer"), STEPS),
        self_critical=contenders.training(self_critical, STEPS),
        words_10000=contenders.training(Setup(large, DEVICE, words=9996), STEPS),
    )


def custom_decoder(features):
    """Time the example GRU, with the fast layers and with plain torch layers."""
    sys.path += [str(ROOT / "examples"), str(ROOT / "tests/decoders")]
    decoders = {"lstm": "", "gru": "gru:GRUDecoder", "plain_gru": "released_gru:GRUDecoder"}
    setups = {name: Setup(features, DEVICE, decoder=each) for name, each in decoders.items()}
    works = {name: contenders.training(setup, STEPS) for name, setup in setups.items()}
    race("captions", ["lstm"], rounds=3, **works)


def paths(features):
    """Time the kernels against plain torch and, on a GPU, graphs against eager steps."""
    fast, plain = (contenders.training(Setup(features, DEVICE), STEPS) for _ in range(2))
    works = {"kernels": fast, "plain": plain_kernels()(plain)}
    if DEVICE.type == "cuda":
        works["no_graphs"] = contenders.training(Setup(features, DEVICE), STEPS, graphs=False)
    race("captions", ["plain"], rounds=3, **works)


def busy(features):
    """Time training while another process keeps one core busy, as on a laptop."""
    idle = contenders.training(Setup(features, DEVICE), STEPS // 2)
    work = contenders.training(Setup(features, DEVICE), STEPS // 2)

    def beside_one():
        spinning = f"import time\nwhile time.time() < {time.time() + 60}: pass"
        with subprocess.Popen([sys.executable, "-S", "-c", spinning]) as other:
            try:
                return work()
            finally:
                other.kill()

    race("captions", ["idle"], idle=idle, beside_one=beside_one)


def counts(_features):
    """Count the kernel launches and bytes of a step on a GPU. This needs no GPU."""
    if not importlib.util.find_spec("triton"):
        print("  needs Triton")
        return
    sys.path.append(str(ROOT / "examples"))
    for name, arguments in {
        "soft": {},
        "soft, plain path": {"plain": True},
        "hard": {"attention": "hard"},
        "gru": {"decoder": "gru:GRUDecoder"},
        "transformer": {"architecture": "transformer"},
    }.items():
        launches = counting.launches_of_a_step(**arguments)
        further = len(counting.launches_of_a_step(steps=counting.STEPS + 1, **arguments))
        print(
            f"  {name:<22}{len(launches) / counting.STEPS:10.1f} launches a word "
            f"({further - len(launches)} for one more), "
            f"{sum(launch.bytes for launch in launches) / 1e9:.2f} GB a step"
        )


def search(features):
    race(
        "images",
        ["textbook"],
        textbook=contenders.textbook_search(Setup(features, DEVICE)),
        beam=contenders.search(Setup(features, DEVICE)),
    )


def extract(features):
    plain, fast = extraction.contenders(
        features.parent, DEVICE, 32 if DEVICE.type == "cpu" else 2048
    )
    race("images", ["torchvision"], rounds=3, torchvision=plain, sat_extract=fast)


def whole_run(features):
    """Time a real training run, to check that the benchmark's loop represents it."""
    loop = contenders.training(Setup(features, DEVICE), 3 * STEPS)
    warm_up(loop)
    before, start = rate(loop), time.perf_counter()
    run = train_decoder(
        features, out=features.with_name("run"), epochs=2, min_count=1, **workload.SETTINGS
    )
    seconds = time.perf_counter() - start
    base = (before + rate(loop)) / 2
    for name, value in {
        "benchmark loop": base,
        "sat-train's epoch": Run.open(run).history()[-1]["captions_per_second"],
        "whole run": 2 * 5 * 832 / seconds,
    }.items():
        print(f"  {name:<22}{value:10,.1f} captions/s  {value / base:6.2f}× benchmark loop")


def phases(_features):
    """Time each phase of sat-train and sat-evaluate, in processes of their own."""
    subprocess.run([sys.executable, ROOT / "benchmarks/phases.py"], check=True)


def hardware():
    if DEVICE.type == "cuda":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next(
        (line.split(": ")[1] for line in lines if line.startswith("model name")),
        platform.processor(),
    )
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


if __name__ == "__main__":
    every = [training, default_model, paths, variants, custom_decoder, busy, counts]
    every += [search, extract, whole_run, phases]
    parts = {part.__name__: part for part in every}
    keep_freed_memory()
    os.environ["TQDM_DISABLE"] = "1"  # notes still print, such as that a kernel has failed
    print(f"{hardware()}; products in {product_dtype(DEVICE)}; torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        features = workload.make_cache(Path(folder, "standard.h5"), 832, 128)
        for name in sys.argv[1:] or parts:
            print(name, flush=True)
            parts[name](features)
