"""The COCO toolkit's two Java programs, driven directly.

pycocoevalcap's own wrappers take Java's error text for captions, write into site-packages, lose
count of lines at unusual white space, and hang when METEOR dies.
"""

import os
import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

GET_JAVA = (
    "Install it with `apt install default-jre-headless` or `conda install -c conda-forge openjdk`."
)
# As in the toolkit, which lists its bracket tokens in upper case and so never drops them.
_PUNCTUATION = {"''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"}
# METEOR dies where numbers are written with a decimal comma.
_LOCALE = "-Duser.language=en -Duser.country=US -Dfile.encoding=UTF-8"
_SECONDS_TO_START, _SECONDS_PER_LINE = 300, 0.1


class JavaError(Exception):
    """Java is absent or failed; the message says which."""


def ptb_tokenize(captions: Sequence[str]) -> list[str]:
    lines = _run(
        "tokenizer",
        "-cp stanford-corenlp-3.4.1.jar edu.stanford.nlp.process.PTBTokenizer"
        " -preserveLines -lowerCase",
        [" ".join(caption.split()) for caption in captions],
    )
    return [
        " ".join(w for w in line.rstrip().split(" ") if w not in _PUNCTUATION) for line in lines
    ]


def meteor_counts(
    candidates: Sequence[str], references: Sequence[Sequence[str]]
) -> list[list[float]]:
    """METEOR 1.5's statistics for each tokenised caption, against its best reference."""
    requests = [
        " ||| ".join(["SCORE", *(text.replace("|||", "") for text in (*theirs, ours))])
        for ours, theirs in zip(candidates, references, strict=True)
    ]
    lines = _run(
        "meteor",
        "-Xmx2G -jar meteor-1.5.jar - - -stdio -l en -norm -a data/paraphrase-en.gz",
        requests,
    )
    try:
        return [[float(number) for number in line.split()] for line in lines]
    except ValueError as error:
        raise JavaError(f"METEOR's answer is not numbers ({error})") from None


def toolkit_folder(name: str) -> Path:
    toolkit = find_spec("pycocoevalcap")
    assert toolkit is not None
    assert toolkit.submodule_search_locations
    return Path(next(iter(toolkit.submodule_search_locations)), name)


def find_java() -> str | None:
    return shutil.which("java")


def _run(folder: str, arguments: str, lines: list[str]) -> list[str]:
    """One line of output for each line of input."""
    java = find_java()
    if java is None:
        raise JavaError("Java was not found")
    try:
        # From the jar's folder and by relative names, as METEOR cannot read a path with a space.
        done = subprocess.run(
            [java, *arguments.split()],
            cwd=toolkit_folder(folder),
            # This variable has the last word, over the command line and JAVA_TOOL_OPTIONS.
            env={**os.environ, "_JAVA_OPTIONS": f"{os.environ.get('_JAVA_OPTIONS', '')} {_LOCALE}"},
            input="".join(line + "\n" for line in lines),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS_TO_START + _SECONDS_PER_LINE * len(lines),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise JavaError(f"Java failed ({error})") from None
    if done.returncode:
        said = (done.stdout + done.stderr).splitlines()
        cause = next((line for line in said if not line.startswith("Picked up")), "no message")
        raise JavaError(f"Java failed with status {done.returncode} ({cause[:200]})")
    answers = done.stdout.removesuffix("\n").split("\n")
    if len(answers) != len(lines):
        raise JavaError(f"Java answered {len(lines)} lines with {len(answers)}")
    return answers
