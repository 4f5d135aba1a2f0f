"""The wait for the plain `sat-train`: `speedrun.py CACHE OUT OTHER [SEED...]`, on Linux or macOS.

OTHER is a folder that holds another version as `show_attend_tell`. Its default training runs on one
thread, while ours trains each seed in turn on another, so that both meet the same machine.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean


def trained(features, out, *flags, **environment):
    """Seconds from start to exit, and those on the processor."""
    command = [Path(sys.executable).with_name("sat-train"), "--features", features, "--out", out]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    start = time.perf_counter()
    process = subprocess.Popen([*command, *flags], stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{out} failed")
    wait, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)
    print(f"{out}: {wait:.0f} s, {busy:.0f} s on the processor, {peak:,.0f} MB", flush=True)
    return wait, busy


if __name__ == "__main__":
    features, out, other, *seeds = sys.argv[1:]
    with ThreadPoolExecutor(1) as beside:
        theirs = beside.submit(trained, features, f"{out}/other", PYTHONPATH=other)
        ours = [trained(features, f"{out}/seed={n}", f"--seed={n}") for n in seeds or "012"]
    wait, busy = (
        a / fmean(b) for a, b in zip(theirs.result(), zip(*ours, strict=True), strict=True)
    )
    print(f"{wait:.2f}× sooner; {busy:.2f}× by processor time")
