"""What can be checked of the GPU's path without a GPU."""

import atexit

import pytest
import torch
from support import QUICK, as_targets, random_model
from textbook import END

from show_attend_tell import SatError, train_decoder
from show_attend_tell.shared.runtime import ranks
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.steps.update import Update


def gradients_on_meta(model, settings):
    """A tensor on `meta` has no values, so whatever would wait for a GPU raises."""
    targets = as_targets([[[4, 5, END], [6, END]]] * 3)
    tensors = (torch.zeros(3, 7, 6).half(), targets, torch.arange(3), torch.ones(()))
    update = Update(model.to("meta"), Likelihood(settings), settings, ranks.Ranks())
    return update.gradients(Batch(*(tensor.to("meta") for tensor in tensors)))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"attention": "hard", "end_temperature": 0.5},
        {"attention": "hard", "straight_through": True, "location_gate": True},
        {"attention": "none"},
        {"teacher_forcing": 0.5, "location_share": 0.5, "word_dropout": 0.1},
        {"architecture": "transformer", "residual_dropout": 0.1, "location_share": 0.5},
    ],
    ids=str,
)
def test_forward_and_backward_never_wait_for_the_host(settings):
    model, settings = random_model(dropout=0.5, precision="float32", **settings)
    reached = set()
    for name, weight in model.to("meta").named_parameters():
        weight.register_hook(lambda _, name=name: reached.add(name))
    assert gradients_on_meta(model, settings).is_meta
    assert reached == {name for name, _ in model.named_parameters()}


def test_a_wait_would_be_caught():
    model, settings = random_model(precision="float32")
    model.decoder.U.register_forward_hook(lambda _, __, out: out * out.max().item())
    with pytest.raises(RuntimeError, match="meta"):
        gradients_on_meta(model, settings)


def test_a_card_that_is_listed_but_unusable_gets_a_message(monkeypatch):
    def unusable(_):
        raise RuntimeError("CUDA error: no kernel image is available\nand much more")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", unusable)
    with pytest.raises(SatError, match=r"cuda:0 .*\(CUDA error: no kernel image is available\)"):
        choose_device("cuda")


@pytest.mark.parametrize(("error", "dropped"), [(None, False), (OSError, True)])
def test_a_failed_rank_does_not_wait_for_nccl_at_exit(monkeypatch, error, dropped):
    unregistered = []
    monkeypatch.setattr(ranks.dist, "get_backend", lambda: "nccl")
    monkeypatch.setattr(atexit, "unregister", unregistered.append)
    ranks.Ranks(0, 2).__exit__(error, None, None)
    assert unregistered == [ranks.dist.destroy_process_group] * dropped


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_running_out_of_memory_names_the_settings(toy, monkeypatch, allocate):
    monkeypatch.setattr(Update, "__call__", lambda *_: allocate(2**58))
    with pytest.raises(SatError, match="not enough memory.*--batch-size, --hidden-size"):
        train_decoder(toy, **QUICK)
