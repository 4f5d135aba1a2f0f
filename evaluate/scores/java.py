"""Runs the COCO toolkit's two Java programs, the PTB tokenizer and METEOR.

pycocoevalcap's wrappers are not used. They mistake Java's error messages for captions, write into
site-packages, lose count of lines at unusual white space, and hang when METEOR dies.
"""

import os
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

T = TypeVar("T")

GET_JAVA = (
    "Install it with `apt install default-jre-headless` or `conda install -c conda-forge openjdk`."
)
# The punctuation tokens that the COCO toolkit removes. Its list also has bracket tokens such as
# -LRB-, but those never match the lower-cased text, so they are left out here.
_PUNCTUATION = {"''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"}
# METEOR crashes in locales that write numbers with a decimal comma.
_LOCALE = "-Duser.language=en -Duser.country=US -Dfile.encoding=UTF-8"
# The Java programs run for only seconds, so they finish soonest with just the JVM's quick
# first-tier compiler and one processor.
_QUICK_START = (
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:TieredStopAtLevel=1",
    "-XX:ActiveProcessorCount=1",
    "-XX:-UsePerfData",
)
_PTB_TOKENIZER = (
    "-cp stanford-corenlp-3.4.1.jar edu.stanford.nlp.process.PTBTokenizer -preserveLines -lowerCase"
)
_SECONDS_TO_START, _SECONDS_PER_LINE = 300, 0.1


class JavaError(Exception):
    """Java is not installed, or a Java program failed."""


class JavaProgram:
    """A running Java program that answers each line of input with one line of output."""

    def __init__(self, folder: str, arguments: Sequence[str]) -> None:
        if (java := find_java()) is None:
            raise JavaError("Java was not found")
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # Set the locale in _JAVA_OPTIONS, because that variable overrides both the command line and
        # JAVA_TOOL_OPTIONS.
        options = f"{os.environ.get('_JAVA_OPTIONS', '')} {_LOCALE}"
        try:
            self._process = subprocess.Popen(
                [java, *_QUICK_START, *arguments],
                cwd=toolkit_folder(folder),
                env={**os.environ, "_JAVA_OPTIONS": options},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
            )
        except OSError as error:
            raise JavaError(f"Java failed to start ({error})") from None
        weakref.finalize(self, _stop, self._process, self._errors)

    def exchange(self, lines: Sequence[str], last: bool = False) -> list[str]:
        """Send lines to the Java program, and return its output line for each.

        If `last` is true, close the program's input afterwards and wait for it to exit.
        """
        process = self._process
        assert process.stdout is not None
        timeout = threading.Timer(_SECONDS_TO_START + _SECONDS_PER_LINE * len(lines), process.kill)
        timeout.daemon = True
        timeout.start()
        in_background(lambda: self._send(lines, last))
        output = list(process.stdout if last else islice(process.stdout, len(lines)))
        answers = [line.decode(errors="replace").rstrip("\r\n") for line in output]
        status = process.wait() if last or len(answers) < len(lines) else 0
        timeout.cancel()
        if status:
            self._errors.seek(0)
            printed = [*self._errors.read().decode(errors="replace").splitlines(), *answers]
            cause = next(
                (s for s in printed if not s.startswith("Picked up")), "killed or timed out"
            )
            raise JavaError(f"Java failed with status {status} ({cause[:200]})")
        if len(answers) != len(lines):
            raise JavaError(f"Java answered {len(lines)} lines with {len(answers)} lines of output")
        return answers

    def _send(self, lines: Sequence[str], last: bool) -> None:
        assert self._process.stdin is not None
        # Writing fails if the Java program has died. `exchange` reports that error.
        with suppress(OSError, ValueError):
            self._process.stdin.write(
                "".join(f"{line}\n" for line in lines).encode(errors="replace")
            )
            self._process.stdin.flush()
            if last:
                self._process.stdin.close()


def _stop(process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
    with suppress(OSError), process, errors:
        process.kill()


def in_background(function: Callable[[], T]) -> "Future[T]":
    """Call a function in a daemon thread, and return a future for its result.

    Unlike a ThreadPoolExecutor's threads, a daemon thread never delays Python's exit.
    """
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


def ptb_tokenize(captions: Sequence[str]) -> list[str]:
    """Return each caption as the COCO toolkit tokenizes it: lower case, without punctuation."""
    lines = [" ".join(caption.split()) for caption in captions]
    answers = JavaProgram("tokenizer", _PTB_TOKENIZER.split()).exchange(lines, last=True)
    return [" ".join(w for w in a.rstrip().split(" ") if w not in _PUNCTUATION) for a in answers]


def toolkit_folder(name: str) -> Path:
    """Return a subfolder of the installed pycocoevalcap package."""
    toolkit = find_spec("pycocoevalcap")
    assert toolkit is not None
    assert toolkit.submodule_search_locations
    return Path(next(iter(toolkit.submodule_search_locations)), name)


def find_java() -> str | None:
    return shutil.which("java")
