"""`make gpu-check`: run the GPU tests and benchmarks, and print one block for a bug report.

It needs this package and pytest, and downloads nothing. Each half runs in a separate process
with a time limit, so the block is printed even if the GPU crashes or hangs.
"""

import os
import platform
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from importlib import import_module, util
from pathlib import Path
from xml.etree import ElementTree

import torch

from show_attend_tell import __version__

ROOT = Path(__file__).resolve().parents[1]
SECONDS_EACH = 290


def run(*arguments):
    """Run Python with these arguments, and return whether it succeeded and its output."""
    env = os.environ | {"PYTHONIOENCODING": "utf-8"}
    paths = [str(ROOT / "tests"), env.get("PYTHONPATH")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run([sys.executable, *arguments], env=env, timeout=SECONDS_EACH, **output)
    except subprocess.TimeoutExpired as late:
        return False, f"{(late.stdout or b'').decode()}\nStopped after {SECONDS_EACH} s."
    return done.returncode == 0, done.stdout.decode()


def machine():
    gpu = torch.cuda.get_device_properties(0)
    triton = import_module("triton").__version__ if util.find_spec("triton") else "absent"
    return [
        f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB",
        f"show-attend-tell {__version__}, torch {torch.__version__}, Triton {triton}",
        f"Python {platform.python_version()} on {platform.platform()}",
    ]


def checks():
    """Run the GPU tests. Other test files are skipped, since they need development packages."""
    files = [path for path in ROOT.glob("tests/**/*.py") if b"mark.gpu" in path.read_bytes()]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        passed, output = run("-P", "-m", "pytest", "-m", "gpu", f"--junitxml={report}", *files)
        if not report.exists():
            return False, output.splitlines()[-20:]
        cases = list(ElementTree.parse(report).iter("testcase"))
    outcomes, causes = defaultdict(Counter), []
    for case in cases:
        problems = [each for each in case if each.tag in ("failure", "error", "skipped")]
        outcome = problems[0].tag if problems else "passed"
        outcomes[case.get("name").partition("[")[0]][outcome] += 1
        if outcome in ("failure", "error"):
            cause = " ".join(problems[0].get("message", "").split())
            causes.append(f"{case.get('name')}: {cause[:200]}")
    lines = [
        f"{name}: {', '.join(f'{count} {outcome}' for outcome, count in counts.items())}"
        for name, counts in outcomes.items()
    ]
    return passed, lines + causes


def rates():
    passed, output = run(
        ROOT / "benchmarks/bench.py", "training", "default_model", "paths", "variants", "search"
    )
    return passed, output.splitlines()


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device, so there is nothing to check.")
    block, failures = machine(), []
    for half in (checks, rates):
        print(f"Running the {half.__name__}, for five minutes at most.", file=sys.stderr)
        passed, lines = half()
        block += ["", *lines]
        if not passed:
            failures.append(half.__name__)
    verdict = f"FAILED: the {' and the '.join(failures)}." if failures else "All passed."
    print("```", *block, "", verdict, "```", sep="\n")
    sys.exit(1 if failures else 0)
