"""Chooses between the CPU's kernels, the GPU's kernels and plain torch.

GPUs, drivers and compilers differ, so each GPU kernel is compared with plain torch before its first
use at each size. After an error or a mismatch, that device uses plain torch until the process ends.
"""

import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor

from show_attend_tell.shared.messages import note

TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_TRIAL_IMAGES = 4

_PLAIN: ContextVar[bool] = ContextVar("plain", default=False)
_passed: set[tuple[object, ...]] = set()
_failed: set[torch.device] = set()


@contextmanager
def plain_kernels() -> Iterator[None]:
    """Use plain torch operations instead of the custom kernels on this thread.

    For a few images, that is faster than loading the kernels.
    """
    token = _PLAIN.set(True)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def interpreted() -> bool:
    """Return whether Triton's interpreter is on, in which case the CPU runs the GPU's kernels."""
    return os.environ.get("TRITON_INTERPRET") == "1" and _has_triton()


def kernel_kind(device: torch.device) -> Literal["cpu", "gpu", "plain"]:
    if _PLAIN.get() or device in _failed:
        return "plain"
    if device.type == "cpu":
        return "gpu" if interpreted() else "cpu"
    return "gpu" if device.type == "cuda" and _has_triton() else "plain"


def cpu_kernels(*inputs: Tensor) -> ModuleType | None:
    """Return the CPU's kernels, or None if they do not support these inputs."""
    if kernel_kind(inputs[0].device) != "cpu" or not _all_in(inputs, torch.float32, torch.bfloat16):
        return None
    from show_attend_tell.shared.model.fast import cpu  # numba is slow to import

    return None if cpu.forked() else cpu


def kernels_for(
    fast: Callable[..., Any], plain: Callable[..., Any], *inputs: Tensor, masked: bool = False
) -> ModuleType | None:
    """Return the module of CPU or GPU kernels for these inputs, or None to use plain torch.

    Before a GPU kernel's first use, `fast(kernels, *inputs)` is checked against `plain(*inputs)`.
    If `masked`, `fast` also takes a mask of the unfinished captions, and only those are compared.
    """
    device = inputs[0].device
    if kernel_kind(device) != "gpu" or not _all_in(inputs, *TOLERANCES):
        return cpu_kernels(*inputs)
    with_grad = torch.is_grad_enabled()
    case = (plain, device, *((x.dtype, x.shape[1:], with_grad and x.requires_grad) for x in inputs))
    try:
        from show_attend_tell.shared.model.fast import gpu

        if case not in _passed:
            if not _passed:
                note("Compiling the GPU's kernels, and checking their results against plain torch.")
            _compare(functools.partial(fast, gpu), plain, inputs, masked)
            _passed.add(case)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton and its C compiler raise many kinds of error
        _failed.add(device)
        cause = "".join(str(error).strip().splitlines()[-1:]) or type(error).__name__
        note(f"The GPU's kernels failed on {device}. Using slower plain torch. Cause: {cause}")
        return None
    return gpu


def _compare(
    fast: Callable[..., Any], plain: Callable[..., Any], like: Sequence[Tensor], masked: bool
) -> None:
    """Raise an error if the kernel `fast` disagrees with the reference function `plain`.

    Values and gradients are compared on random inputs, with the reference computed in float64.
    """
    device, with_grad = like[0].device, torch.is_grad_enabled()
    # A separate generator, so that this check does not change training's random numbers.
    generator = torch.Generator(device).manual_seed(0)

    def random(shape: Sequence[int]) -> Tensor:
        return torch.randn(shape, generator=generator, device=device)

    def trial(x: Tensor) -> Tensor:
        if not x.is_floating_point():
            return x[:_TRIAL_IMAGES].clone()
        shape = x[:_TRIAL_IMAGES].shape if x.ndim > 1 else x.shape
        return random(shape).to(x.dtype).requires_grad_(with_grad and x.requires_grad)

    with torch.autocast(device.type, enabled=False):
        inputs = [trial(x) for x in like]
        masks = [random(inputs[-1].shape[:2]) > -0.5] if masked else []
        exact = [x.double() if x.is_floating_point() else x for x in inputs]
        results, expected = _as_list(fast(*inputs, *masks)), _as_list(plain(*exact))
        if masked:
            ended = ~masks[0].unsqueeze(-1)
            results, expected = (
                [results[0].masked_fill(ended, 0)],
                [expected[0].masked_fill(ended, 0)],
            )
        if leaves := [x for x in inputs if x.requires_grad]:
            upstream = [random(x.shape) for x in results]
            results += torch.autograd.grad(results, leaves, upstream)
            expected += torch.autograd.grad(expected, leaves, upstream)
    tolerance = max(TOLERANCES.get(x.dtype, 0) for x in like)
    for result, reference in zip(results, expected, strict=True):
        error = (
            (result.double() - reference).norm() / reference.double().norm().clamp_min(1)
        ).item()
        if not error <= tolerance:  # written with `not`, so that a NaN error also fails
            raise ArithmeticError(
                f"the result of a GPU kernel is {error:.2%} away from {plain.__name__}, its "
                "reference implementation in plain torch."
            )


def _as_list(results: Tensor | tuple[Tensor, ...]) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


def _all_in(inputs: Sequence[Tensor], *dtypes: torch.dtype) -> bool:
    return all(x.numel() and (x.dtype in dtypes or x.dtype == torch.int64) for x in inputs)


@functools.cache
def _has_triton() -> bool:
    """Return whether Triton is installed. torch includes it only on Linux."""
    return importlib.util.find_spec("triton") is not None
