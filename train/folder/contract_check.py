"""Runs a custom decoder on a tiny batch, to report its mistakes before training starts."""

import traceback
from typing import Any, NoReturn

import torch
from torch import Tensor

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.contract import Step
from show_attend_tell.shared.model.lstm import LocationPolicy
from show_attend_tell.shared.model.mask_check import require_mask_support
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.teacher_forcing import step_by_step
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.objectives.objective import columns_of

_STEPS, _IMAGES, _CAPTIONS = 4, 2, 3  # all different, so that swapped axes are detected


@torch.no_grad()
def check_contract(run: Run, caches: Caches) -> None:
    """Raise a `SatError` if the run's custom decoder does not implement `contract.Decoder`."""
    rows, columns, channels = run.encoding.shape
    model = Model(run.settings, run.vocabulary, channels).eval()
    decoder, vocabulary_size = model.decoder, len(model.tokenizer)
    trial = _Trial(run.settings.decoder, decoder, rows * columns)

    grids = torch.randn(_IMAGES, rows * columns, model.channels)
    policy = [LocationPolicy()] if run.settings.attention == "hard" else []
    started = trial.call("start", grids, *policy)
    if not (isinstance(started, tuple | list) and len(started) == 2):
        trial.fail("start", "must return a pair, (memory, state)")
    memory, state = started
    trial.require_state("start", state, images=_IMAGES)
    first = tuple(x.unsqueeze(1).expand(-1, _CAPTIONS, *x.shape[1:]) for x in state)

    ids = torch.randint(vocabulary_size, (_STEPS, _IMAGES, _CAPTIONS))
    words, batch = trial.call("embed", ids), {"images": _IMAGES, "captions": _CAPTIONS}
    trial.require_shape("embed", "its result", words, steps=_STEPS, **batch, more=True)

    state = first
    for word in words:
        step = trial.require_step("step", trial.call("step", memory, state, word, None), **batch)
        trial.require_state("step", state := step.state, **batch)
    logits = trial.call("logits", step.output.flatten(0, 1), ids[-1].flatten())
    expected = {"rows": _IMAGES * _CAPTIONS, "words": vocabulary_size}
    trial.require_shape("logits", "its result", logits, **expected, more=False)

    if logits.isnan().any() or not logits.amax(1).isfinite().all():
        trial.fail(
            "logits", "gives NaN or infinity outside training. Check each method's eval mode"
        )
    for method, arguments in {
        "start": (grids, *policy),
        "embed": (ids,),
        "step": (memory, first, words[0], None),
        "logits": (step.output.flatten(0, 1), ids[-1].flatten()),
    }.items():
        trial.require_deterministic(method, *arguments)

    everywhere = torch.ones_like(ids).bool()
    if hasattr(type(decoder), "losses"):
        training_rows = caches.training_rows(run.settings)
        examples = [caches.examples[training_rows[n]] for n in (0, -1)]
        whole = step_by_step(decoder, memory, first, words, everywhere)
        terms = trial.call("losses", memory, whole, columns_of(examples))
        scalars = isinstance(terms, dict) and all(
            isinstance(term, Tensor) and term.ndim == 0 for term in terms.values()
        )
        if not scalars:
            trial.fail("losses", "must return a dict from each name to one number, as a tensor")

    if hasattr(type(decoder), "sequence"):
        whole = trial.call("sequence", memory, first, words, None)
        trial.require_step("sequence", whole, steps=_STEPS, **batch)
        stepped = step_by_step(decoder, memory, first, words, everywhere).output
        if whole.output.shape != stepped.shape or not whole.output.allclose(stepped, 1e-2, 1e-3):
            trial.fail(
                "sequence", "must give what step gives. Check that it cannot see later words"
            )

    if caches.needs_mask:
        require_mask_support(model, run.settings)


class _Trial:
    """Calls a decoder's methods, and turns what goes wrong into a message that names the method."""

    def __init__(self, name: str, decoder: Any, locations: int) -> None:
        self._name, self._decoder, self._locations = name, decoder, locations

    def fail(self, method: str, problem: str) -> NoReturn:
        raise SatError(f"{self._name}.{method} {problem}.")

    def call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._decoder, method)(*arguments)
        except Exception as error:  # the user's code may raise anything
            frames = traceback.extract_tb(error.__traceback__)[1:]
            place = f" at {frames[0].filename}, line {frames[0].lineno}" if frames else ""
            self.fail(
                method,
                f"failed{place}, on {_IMAGES} images with {_CAPTIONS} captions each: "
                f"{type(error).__name__}: {str(error).rstrip('.')}",
            )

    def require_deterministic(self, method: str, *arguments: object) -> None:
        before = torch.get_rng_state()
        self.call(method, *arguments)
        if not torch.get_rng_state().equal(before):
            self.fail(
                method,
                "draws random numbers outside training, so its scores would vary. For dropout, "
                "use nn.Dropout, or give F.dropout training=self.training",
            )

    def require_step(self, method: str, step: Any, **axes: int) -> Step:
        if not isinstance(step, Step):
            self.fail(method, f"must return Step(state, output), not a {type(step).__name__}")
        self.require_shape(method, "its output", step.output, **axes, more=True)
        if step.alpha is not None:
            axes_of_alpha = axes | {"locations": self._locations}
            self.require_shape(method, "its alpha", step.alpha, **axes_of_alpha, more=False)
        return step

    def require_state(self, method: str, state: Any, **axes: int) -> None:
        if not (isinstance(state, tuple | list) and state):
            self.fail(method, "must give its state as a tuple of tensors. For one, write (h,)")
        for part in state:
            self.require_shape(method, "each part of its state", part, **axes, more=True)

    def require_shape(self, method: str, what: str, value: Any, more: bool, **axes: int) -> None:
        """Check the leading axes of `value`. If `more` is true, further axes may follow them."""
        sizes = tuple(axes.values())
        if not isinstance(value, Tensor):
            found: object = f"a {type(value).__name__}"
        elif (found := tuple(value.shape)) == sizes or (more and value.shape[: len(axes)] == sizes):
            return
        rest = ", ..." if more else ""
        names, numbers = ", ".join(axes), ", ".join(map(str, sizes))
        self.fail(method, f"must give {what} as ({names}{rest}) = ({numbers}{rest}), not {found}")
