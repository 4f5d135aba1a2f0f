"""Times one caption from start to exit: `first_caption.py DIR IMAGE`.

DIR was written by `sat-export --run pretrained --onnx`. `sat-caption` and the ONNX example take
turns, with the weights already on disk. Memory is measured as Linux reports it.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

TURNS = 5
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/caption_onnx.py"


def measured(line):
    """Run a command, and return its seconds and its peak memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {line}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


if __name__ == "__main__":
    folder, image = sys.argv[1:]
    contenders = {
        "sat-caption": [
            Path(sys.executable).with_name("sat-caption"),
            "--run",
            "pretrained",
            image,
        ],
        "caption_onnx.py": [sys.executable, EXAMPLE, folder, image],
    }
    # The first turn, which fills the caches of files and kernels, is not counted.
    _, *turns = ([measured(line) for line in contenders.values()] for _ in range(1 + TURNS))
    for place, name in enumerate(contenders):
        seconds, memory = map(statistics.median, zip(*(turn[place] for turn in turns), strict=True))
        print(f"{name:<18}{seconds:6.2f} s {memory:6,.0f} MB")
