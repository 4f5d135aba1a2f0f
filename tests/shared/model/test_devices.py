"""What can be checked of the GPU's path without a GPU."""

from contextlib import suppress
from unittest import mock

import pytest
import torch
from support import QUICK, as_targets, random_model
from textbook import END

from show_attend_tell import SatError, train_decoder
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.runtime import ranks
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.steps.update import Update


def gradients_on_meta(model, settings, mask=None):
    """A tensor on `meta` has no values, so whatever would wait for a GPU raises."""
    targets = as_targets([[[4, 5, END], [6, END]]] * 3)
    tensors = (
        Inputs(torch.zeros(3, 7, 6).half(), mask, Layout(1, 7)),
        targets,
        torch.arange(3),
        torch.ones(()),
    )
    update = Update(model.to("meta"), Likelihood(settings), settings, ranks.Ranks())
    return update.gradients(Batch(*tensors).map(lambda tensor: tensor.to("meta")))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"attention": "hard", "end_temperature": 0.5},
        {"attention": "hard", "straight_through": True, "location_gate": True},
        {"attention": "none"},
        {"grid_layer": 4, "positions": "grid", "location_share": 0.5},
        {"teacher_forcing": 0.5, "location_share": 0.5, "word_dropout": 0.1},
        {"architecture": "transformer", "residual_dropout": 0.1, "location_share": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("mask", [None, torch.ones(3, 7).bool()], ids=["plain", "masked"])
def test_forward_and_backward_never_wait_for_the_host(settings, mask):
    model, settings = random_model(dropout=0.5, precision="float32", **settings)
    reached = set()
    for name, weight in model.to("meta").named_parameters():
        weight.register_hook(lambda _, name=name: reached.add(name))
    assert gradients_on_meta(model, settings, mask).is_meta
    assert reached == {name for name, _ in model.named_parameters()}


def test_a_wait_would_be_caught():
    model, settings = random_model(precision="float32")
    model.decoder.U.register_forward_hook(lambda _, __, out: out * out.max().item())
    with pytest.raises(RuntimeError, match="meta"):
        gradients_on_meta(model, settings)


@pytest.mark.parametrize(
    ("has_nccl", "fails", "waits"), [(True, False, True), (True, True, False), (False, True, True)]
)
def test_ranks_on_gpus_wait_for_each_other_at_exit_unless_nccl_would_hang(
    monkeypatch, has_nccl, fails, waits
):
    at_exit, dist = [], mock.Mock()
    dist.is_initialized.return_value, dist.is_nccl_available.return_value = False, has_nccl
    dist.get_world_size.return_value = 2
    dist.get_backend = lambda: dist.init_process_group.call_args.args[0]
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(ranks, "dist", dist)
    monkeypatch.setattr(
        ranks, "atexit", mock.Mock(register=at_exit.append, unregister=at_exit.remove)
    )
    with suppress(OSError), ranks.join_ranks(torch.device("cuda")):
        if fails:
            raise OSError
    assert dist.get_backend() == ("nccl" if has_nccl else "gloo")
    assert at_exit == ([dist.destroy_process_group] if waits else [])


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_running_out_of_memory_names_the_settings(toy, monkeypatch, allocate):
    monkeypatch.setattr(Update, "__call__", lambda *_: allocate(2**58))
    with pytest.raises(SatError, match="not enough memory.*--batch-size, --hidden-size"):
        train_decoder(toy, **QUICK)
