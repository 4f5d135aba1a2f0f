"""Two ranks, with gloo on loopback, against one process."""

import os
import socket
import sys
from pathlib import Path

import pytest
import ranks_worker
import torch
from support import datasets_of, make_images, run_command, toy_cache

from show_attend_tell import train_decoder
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.store.run import Run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    make_images(folder / "photos", 37)
    toy_cache(folder / "toy.h5", photos=59)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    done = run_command(
        *("torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"),
        *(ranks_worker.__file__, folder),
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        cwd=folder,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def results(folder):
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]


def test_ranks_share_the_images_and_write_the_same_cache(folder, results):
    assert [result["encoded"] for result in results] == [21, 16]
    assert datasets_of(folder / "shared.h5") == datasets_of(ranks_worker.extract(folder, "one.h5"))


def test_two_ranks_give_the_gradient_of_the_joined_batch(folder, results):
    alone = ranks_worker.epoch_of_gradients(folder / "toy.h5", Ranks())
    shares = set()
    for (_, wanted), *steps in zip(alone, *(result["steps"] for result in results), strict=True):
        shares.add(tuple(images for images, _ in steps))
        for _, gradients in steps:
            torch.testing.assert_close(gradients, wanted, atol=1e-5, rtol=1e-4)
    assert shares == {(3, 2), (1, 0)}


def test_they_write_one_run_that_learns_as_one_process_does(folder, results):
    assert results[0]["run"] == results[1]["run"]
    shared = Run.open(Path(results[0]["run"])).history()
    alone = Run.open(train_decoder(folder / "toy.h5", **ranks_worker.TRAINING)).history()
    for key in ("loss", "val_cider"):
        assert [r[key] for r in shared] == pytest.approx([r[key] for r in alone], rel=1e-3)


def test_self_critical_training_gives_the_gradient_of_the_joined_batch(folder, results):
    alone = ranks_worker.self_critical_step(folder / "toy.h5", Path(results[0]["run"]), Ranks())
    assert alone[-1].norm() > 0
    for result in results:
        torch.testing.assert_close(result["rewarded"], alone, atol=1e-5, rtol=1e-4)
    assert results[0]["tuned"] == results[1]["tuned"]
    assert len(Run.open(Path(results[0]["tuned"])).history()) == 1


def test_a_refusal_reaches_every_rank(results):
    assert all("holds another run" in result["error"] for result in results)
