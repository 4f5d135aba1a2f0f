"""Choosing a device, on machines whose GPUs and drivers are mocked."""

import subprocess
from unittest import mock

import pytest
import torch

from show_attend_tell import SatError, train_decoder
from show_attend_tell.shared.runtime import device, nvidia
from show_attend_tell.shared.runtime.device import announce_device, choose_device
from show_attend_tell.train import jobs


@pytest.fixture
def machine(monkeypatch):
    """Returns a function that sets what nvidia-smi prints, and how many GPUs torch can use."""

    def set_up(listed, usable=0):
        answer = subprocess.CompletedProcess([], 0, f"{listed}\n") if listed else FileNotFoundError
        monkeypatch.setattr(nvidia.subprocess, "run", mock.Mock(side_effect=[answer]))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: usable > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: usable or int(bool(listed)))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    device._warn_of_unused_gpu.cache_clear()
    return set_up


@pytest.mark.parametrize(
    ("listed", "build", "needs_driver"),
    [
        ("NVIDIA GeForce RTX 4070, 581.29, 8.9", "cu130", False),
        ("Tesla T4, 550.54.15, 7.5", "cu126", False),
        ("NVIDIA GeForce GTX 1080, 581.29, 6.1", "cu126", False),
        ("NVIDIA GeForce RTX 5090, 572.16, 12.0", "cu130", True),
    ],
)
def test_an_unusable_gpu_is_named_once_with_the_build_that_fits(
    machine, capsys, listed, build, needs_driver
):
    machine(listed)
    assert choose_device(None).type == choose_device(None).type == "cpu"
    warning = capsys.readouterr().err
    assert warning.count(listed.split(",")[0]) == 1
    assert f"torchvision --index-url https://download.pytorch.org/whl/{build}\n" in warning
    assert ("update the driver" in warning) == needs_driver


def test_asking_for_an_unusable_gpu_gives_the_install_line(machine):
    machine("Tesla T4, 550.54.15, 7.5")
    with pytest.raises(SatError, match=r"(?s)Tesla T4, driver 550.*pip install torch"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("listed", "name", "visible"),
    [(None, None, "0"), ("Tesla T4, 550.1, 7.5", "cpu", "0"), ("Tesla T4, 550.1, 7.5", None, "")],
    ids=["no GPU", "CPU asked for", "GPU hidden"],
)
def test_the_cpu_gets_no_warning_when_it_is_the_right_choice(
    machine, monkeypatch, capsys, listed, name, visible
):
    machine(listed)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    announce_device(choose_device(name), torch.float32)
    assert capsys.readouterr().err == "Using cpu, float32.\n"


def test_a_gpu_that_torch_lists_but_cannot_compute_on_gets_the_cause(machine, monkeypatch):
    machine("NVIDIA GeForce GTX 1080, 581.29, 6.1", usable=1)
    error = RuntimeError("CUDA error: no kernel image is available\nand much more")
    monkeypatch.setattr(torch.cuda, "set_device", mock.Mock(side_effect=error))
    with pytest.raises(SatError, match=r"(?s)cuda:0 .*no kernel image is available\).*cu126"):
        choose_device(None)


def test_more_ranks_than_gpus_names_the_device_and_the_flag(machine, monkeypatch):
    machine(None, usable=1)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(SatError, match="no cuda:1.*finds 1 GPU .*--nproc-per-node 1"):
        choose_device(None)


@pytest.mark.parametrize(("processes", "wanted"), [("1", "mps"), ("2", "cpu")])
def test_apples_gpu_is_chosen_for_one_process_only(machine, monkeypatch, processes, wanted):
    machine(None)
    monkeypatch.setenv("WORLD_SIZE", processes)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    monkeypatch.setattr(device, "_activate", lambda _: None)
    assert choose_device(None).type == wanted


def test_jobs_are_not_sent_to_a_gpu_that_torch_cannot_use(machine, monkeypatch, toy):
    machine("Tesla T4, 550.54.15, 7.5")
    monkeypatch.setattr(jobs, "_Worker", worker := mock.Mock())
    worker.return_value.train.return_value = None
    train_decoder(toy, seeds=2, jobs=2)
    assert {call.args[0].device for call in worker.call_args_list} == {"cpu"}
