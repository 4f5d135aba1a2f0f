"""Real processes, killed at random moments."""

import multiprocessing
import random
import shutil
import time
from pathlib import Path

import pytest
from support import QUICK, Patches, datasets_of, make_images, outcome_of

from show_attend_tell import SatError, extract_features, train_decoder
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run

KILLS = 8


@pytest.fixture(scope="module")
def processes():
    """Forked from a server that has done the imports, so that kills land in the work itself."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "pytest",
            "torch._dynamo",
            "numba",
            "show_attend_tell.train.runner",
            "show_attend_tell.extract.extraction",
        ]
    )
    return context


def work_then_report(work, arguments, started):
    started.set()
    work(**arguments)


def kill_after(processes, seconds, work, arguments, from_file=None):
    """Returns how long it lived, counted from when `from_file` appeared."""
    started = processes.Event()
    process = processes.Process(target=work_then_report, args=(work, arguments, started))
    process.start()
    assert started.wait(120)
    while from_file and not from_file.exists() and process.is_alive():
        time.sleep(0.001)
    start = time.monotonic()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return time.monotonic() - start, process.exitcode != 0


def kills(processes, work, arguments, reset, from_file=None):
    """Yields after each of KILLS kills that came before the work was over."""
    draw, landed, duration = random.Random(0), 0, 600
    while landed < KILLS:
        reset()
        lived, killed = kill_after(
            processes, duration * (duration == 600 or draw.random()), work, arguments, from_file
        )
        if killed:
            landed += 1
            yield
        else:
            duration = lived


def test_extraction_survives_kills(processes, tmp_path):
    """While it updates a cache, so that planning, copying, filling and publishing are all hit."""
    flags = {"encoder": Patches(), "device": "cpu"} | make_images(tmp_path / "images", 40)
    old = extract_features(out=tmp_path / "old.h5", **flags)
    make_images(tmp_path / "images", 120, start=40)
    before, after = (
        datasets_of(old),
        datasets_of(extract_features(out=shutil.copy(old, "unbroken.h5"), **flags)),
    )
    out = tmp_path / "work" / "feats.h5"
    out.parent.mkdir()

    for _ in kills(
        processes, extract_features, {"out": out, **flags}, lambda: shutil.copy(old, out)
    ):
        assert datasets_of(out) in (before, after)
        for leftover in out.parent.glob("*.partial"):
            if not Cache(leftover, unfinished=True).filled.all():
                with pytest.raises(SatError, match="not finished"):
                    Cache(leftover)
        assert datasets_of(extract_features(out=out, **flags)) == after
        assert [p.name for p in out.parent.iterdir() if p.suffix != ".lock"] == ["feats.h5"]


def test_training_survives_kills(processes, toy, tmp_path):
    out = tmp_path / "run"
    arguments = {"features": toy, "epochs": 5, **QUICK}
    unbroken = outcome_of(train_decoder(**arguments))

    def reset():
        shutil.rmtree(out, ignore_errors=True)

    for _ in kills(processes, train_decoder, {"out": out, **arguments}, reset, from_file=out):
        if (out / "run.json").exists() and (run := Run.open(out)).is_finished(run.history()):
            assert outcome_of(out) == unbroken
        assert outcome_of(train_decoder(out=out, **arguments)) == unbroken
        assert not list(Path(out).glob(".*.tmp"))
