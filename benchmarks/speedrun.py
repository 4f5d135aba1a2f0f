"""The wait from a cache to a finished run: `speedrun.py PART CACHE [CHECKOUT]`, on Linux or macOS.

`recipe` times `--config quick` with two seeds, around the default training of CHECKOUT, another
version with a `.venv`, or of this one. `jobs` times a sweep of four short runs, with and without
`--jobs 2`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OURS = Path(sys.executable).parent


def timed(*command):
    """Seconds from start to exit, and the peak of resident memory."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 1024
    )


def trained(programs, features, out, *flags):
    seconds, peak = timed(programs / "sat-train", "--features", features, "--out", out, *flags)
    scores = subprocess.check_output([OURS / "sat-evaluate", "--run", out, "--json"])
    cider = json.loads(scores)["cider"]
    print(
        f"{out.name:<10}{seconds:7.0f} s {peak:6,.0f} MB  validation CIDEr {cider:.1f}", flush=True
    )
    return seconds, cider


def recipe(folder, features, checkout=None):
    def quick(seed):
        return trained(OURS, features, folder / f"quick-{seed}", "--config=quick", f"--seed={seed}")

    first = quick(0)
    default = trained(
        Path(checkout, ".venv/bin") if checkout else OURS, features, folder / "default"
    )
    seconds, cider = (sum(pair) / 2 for pair in zip(first, quick(1), strict=True))
    print(f"quick: {default[0] / seconds:.2f}× as fast, CIDEr {cider - default[1]:+.1f}")


def jobs(folder, features):
    sweep = folder / "sweep.toml"
    sweep.write_text("epochs = 1\nlimit = 2000\nval_limit = 200\nseed = [0, 1, 2, 3]")
    command = (OURS / "sat-train", "--features", features, "--config", sweep)
    one, two = (timed(*command, f"--jobs={n}", f"--out={folder / str(n)}")[0] for n in (1, 2))
    print(f"one after another {one:.0f} s, --jobs 2 {two:.0f} s: {one / two:.2f}× as fast")


if __name__ == "__main__":
    part, *arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        {"recipe": recipe, "jobs": jobs}[part](Path(scratch), *arguments)
