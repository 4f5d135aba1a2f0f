"""What a step of training would launch and move on a GPU, counted without one.

The step runs on tensors that have no values, so a wait for the host raises. Each operation of torch
that is no view counts as a launch, and each launch as reading or writing its tensors once.
"""

import inspect
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from show_attend_tell import Settings
from show_attend_tell.shared.model.fast import kernels
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.runtime.device import autocast
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.objectives.likelihood import Likelihood

IMAGES, CAPTIONS, STEPS, LOCATIONS, SIZE, WORDS = 13, 5, 20, 196, 512, 2600
_ALLOCATIONS = ("empty", "new_empty", "empty_like", "empty_strided", "_unsafe_view")
_SHAPE_ONLY = ("new_zeros", "new_ones", "zeros_like", "ones_like", "full_like")


class Launch(NamedTuple):
    name: str
    bytes: int
    kernel: object = None  # Triton's, with its arguments
    arguments: tuple = ()


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, operation, _types, arguments=(), keywords=None):
        result, name = operation(*arguments, **keywords or {}), operation.overloadpacket.__name__
        if _bytes_of(result) and not (operation.is_view or name in _ALLOCATIONS):
            read = () if name in _SHAPE_ONLY else (arguments, keywords)
            self.launches.append(Launch(name, _bytes_of(read, result)))
        return result

    def triton(self, kernel, *arguments, **_):
        self.launches.append(Launch(kernel.fn.__name__, _bytes_of(arguments), kernel, arguments))


def _bytes_of(*values):
    tensors = [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]
    return sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors)  # some are expanded


def launches_of_a_step(plain=False, dtype=torch.bfloat16, steps=STEPS, **settings):
    """Forward and backward, on the standard workload."""
    from triton.runtime.jit import JITFunction

    sizes = {"embed_size": SIZE, "hidden_size": SIZE, "word_dropout": 0.0}
    if settings.get("architecture") != "transformer":
        sizes["attention_size"] = SIZE
    settings, recorder = Settings(**sizes | settings), _Recorder()
    vocabulary = Vocabulary([*SPECIAL_TOKENS, *map(str, range(WORDS))])
    as_on_a_gpu = [
        mock.patch.dict("os.environ"),
        mock.patch.object(kernels, "_compare"),
        mock.patch.object(kernels, "_passed", {None}),
        mock.patch.object(JITFunction, "run", lambda *a, **k: recorder.triton(*a, **k)),
        mock.patch(
            "torch.nn.functional.dropout", lambda x, p, *_: torch.native_dropout(x, p, True)[0]
        ),
        FakeTensorMode(),
    ]
    import show_attend_tell.shared.model.fast.gpu  # noqa: F401, while the interpreter is off

    with ExitStack() as stack:
        environment, *_ = [stack.enter_context(each) for each in as_on_a_gpu]
        if plain:
            stack.enter_context(kernels.plain_kernels())
        environment["TRITON_INTERPRET"] = "1"
        model, objective = Model(settings, vocabulary, SIZE), Likelihood(settings)
        grids = torch.empty(IMAGES, LOCATIONS, SIZE, dtype=torch.float16)
        targets = torch.empty(steps, IMAGES, CAPTIONS, dtype=torch.long)
        batch = Batch(
            Inputs(grids, None, Layout(14, 14)), targets, torch.empty(IMAGES), torch.empty(())
        )
        with recorder:
            with autocast(grids.device, dtype):
                total, _ = objective(model, batch, torch.empty(()))
            (total / batch.all_words).backward()
    return recorder.launches


def kernel_names(package):
    """List the kernels that `fast.cpu` or `fast.gpu` imports from its modules."""
    members = inspect.getmembers(package, inspect.isfunction)
    return [name for name, each in members if each.__module__.startswith(f"{package.__name__}.")]
