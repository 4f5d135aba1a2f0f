"""One image, from start to exit, against another version: `first_caption.py PYTHON DIR PHOTO`.

PYTHON has the other version installed, and DIR is from `sat-export --run pretrained --onnx`. All
use `pretrained`, with its weights on disk, in turns. Memory is read as Linux gives it.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

TURNS = 5
EXAMPLE = Path(__file__).resolve().parents[1] / "examples/caption_onnx.py"


def sat_caption(python, photo):
    script = "from show_attend_tell.evaluate.commands.caption import main; main()"
    return [python, "-P", "-c", script, "--run", "pretrained", photo]


def measured(line):
    """Seconds, and the peak of memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {line}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


if __name__ == "__main__":
    other, folder, photo = sys.argv[1:]
    contenders = {
        "The other version": sat_caption(other, photo),
        "sat-caption": sat_caption(sys.executable, photo),
        "caption_onnx.py": [sys.executable, EXAMPLE, folder, photo],
    }
    # The first turn, which fills the caches of files and kernels, is not counted.
    _, *turns = ([measured(line) for line in contenders.values()] for _ in range(1 + TURNS))
    for place, name in enumerate(contenders):
        seconds, memory = map(statistics.median, zip(*(turn[place] for turn in turns), strict=True))
        sooner = statistics.median(turn[0][0] / turn[place][0] for turn in turns)
        share = statistics.median(turn[place][1] / turn[0][1] for turn in turns)
        print(f"{name:<18}{seconds:6.2f} s {sooner:5.1f}× sooner {memory:6,.0f} MB {share:5.2f}×")
