"""Choosing the device that a network runs on, and its precision."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.options import PRECISIONS, check_device_name
from show_attend_tell.shared.runtime.nvidia import install_advice
from show_attend_tell.shared.runtime.ranks import rank_count

# Running out of memory often raises a plain RuntimeError, so it is recognised by the error's text.
# "STATUS_ALLOC_FAILED" comes from cuBLAS, and "could not create a primitive" from oneDNN.
_OUT_OF_MEMORY = re.compile(
    "out of memory|allocate memory|bad_alloc|STATUS_ALLOC_FAILED|could not create a primitive$"
)


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or by default a GPU if PyTorch can use one, and else the CPU.

    Under torchrun, "cuda" means the GPU whose index is this process's local rank.
    """
    check_device_name(name)
    device = torch.device(name or _default_device())
    if device.type == "cuda":
        device = _existing_gpu(device.index)
    elif (device.index or 0) >= (torch.mps.device_count() if device.type == "mps" else 1):
        raise SatError(f"PyTorch finds no device {name!r} on this machine. Use --device cpu.")
    if device.type != "cpu":
        _activate(device)
    return device


def announce_device(device: torch.device, dtype: torch.dtype | None = None) -> None:
    """Tell the user which device does the work. A command calls this once."""
    name = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    precision = f", {str(dtype).removeprefix('torch.')}" if dtype else ""
    note(f"Using {device}{name}{precision}.")


def gpu_count() -> int:
    """Return the number of CUDA GPUs, or 0 if PyTorch detects some but cannot use CUDA."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _default_device() -> str:
    if gpu_count():
        return "cuda"
    # Processes under torchrun cannot exchange tensors that are on Apple's GPU.
    if torch.backends.mps.is_available() and rank_count() == 1:
        return "mps"
    _warn_of_unused_gpu()
    return "cpu"


@functools.cache  # so that the warning is printed once
def _warn_of_unused_gpu() -> None:
    if advice := install_advice(torch.__version__):
        note(f"Warning: running on the CPU. {advice}")


def _existing_gpu(index: int | None) -> torch.device:
    device = torch.device(
        "cuda", int(os.environ.get("LOCAL_RANK", "0")) if index is None else index
    )
    if not (count := gpu_count()):
        raise SatError(
            install_advice(torch.__version__)
            or "PyTorch finds no NVIDIA GPU on this machine. Use --device cpu."
        )
    if device.index >= count:
        advice = (
            f"Start torchrun with --nproc-per-node {count}"
            if index is None
            else "Use --device cuda"
        )
        raise SatError(
            f"There is no {device}: PyTorch finds {count} GPU{'s' * (count > 1)} here. {advice}."
        )
    return device


def _activate(device: torch.device) -> None:
    """Select a GPU and run a test operation, as PyTorch also lists GPUs that it cannot run on."""
    try:
        if device.type == "cuda":
            torch.cuda.set_device(device)
            # From 2.14, torch compiles its own Triton kernel for some batched matrix products, and
            # crashes if there is no C compiler (pytorch#196977). Use cuBLAS for them instead.
            if overrides := getattr(torch.backends, "python_native", None):
                overrides.disable_operations("bmm")
        (torch.ones(1, device=device) + 1).item()
    except RuntimeError as error:
        advice = None if is_out_of_memory(error) else install_advice(torch.__version__)
        raise SatError(
            f"PyTorch lists {device} but cannot compute on it ({str(error).splitlines()[0]}). "
            + (advice or "Choose another device, such as --device cpu.")
        ) from None


def cpu_has(instructions: str) -> bool:
    """Return whether the CPU supports an instruction set, such as "avx512_bf16"."""
    return bool(torch.cpu.get_capabilities().get(instructions))


def is_out_of_memory(error: MemoryError | RuntimeError) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def memory_blamed_on(flags: str) -> Iterator[None]:
    """Turn an out-of-memory error on any device into a message that names the flags to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise SatError(f"There is not enough memory to run this command. Lower {flags}.") from None


def product_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Return the dtype for matrix products. "auto" is 16 bits where the hardware supports it."""
    if precision not in PRECISIONS:
        raise SatError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "mps" or (device.type == "cpu" and cpu_has("avx512_bf16")):
        return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    """Return a context in which matrix products run in `dtype`."""
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    # CUDA graphs do not work with autocast's cache of cast weights, so disable that cache in
    # training.
    cache = not torch.is_grad_enabled()
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=cache)
