"""Where a network runs, and in what precision."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.options import PRECISIONS
from show_attend_tell.shared.runtime.ranks import rank_count

# Only CUDA has an exception of its own for it. The last two are cuBLAS's and oneDNN's.
_OUT_OF_MEMORY = re.compile(
    "out of memory|allocate memory|bad_alloc|STATUS_ALLOC_FAILED|could not create a primitive$"
)


def choose_device(name: str | None) -> torch.device:
    """The named device; by default a GPU if there is one (this rank's card), else the CPU."""
    name = name or _fastest()
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SatError(f"There is no device {name!r}. Use cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    if (device.index or 0) >= present.get(device.type, 0):
        raise SatError(f"PyTorch finds no device {name!r} on this machine. Use --device cpu.")
    if device.type != "cpu":
        _take_card(device)
    return device


def _fastest() -> str:
    if torch.cuda.is_available():
        return "cuda"
    # Ranks cannot exchange tensors that lie on Apple's GPU.
    return "mps" if torch.backends.mps.is_available() and rank_count() == 1 else "cpu"


def _take_card(device: torch.device) -> None:
    """torch also lists cards that its build or the driver cannot run."""
    try:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        (torch.ones(1, device=device) + 1).item()
    except RuntimeError as error:
        raise SatError(
            f"PyTorch lists {device} but cannot compute on it ({str(error).splitlines()[0]}). "
            "Install a PyTorch built for this card and driver, or use --device cpu."
        ) from None


def cpu_has(instructions: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(instructions))


def is_out_of_memory(error: MemoryError | RuntimeError) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def memory_blamed_on(flags: str) -> Iterator[None]:
    """Turn running out of memory, on any device, into a message that names what to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise SatError(f"There is not enough memory for this. Lower {flags}.") from None


def product_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """The type for matrix products: 16 bits where the hardware computes in them."""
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
    if not torch.amp.is_autocast_available(device.type):
        return nullcontext()
    # Cast weights are kept only outside training, whose CUDA graphs forbid it.
    keep = not torch.is_grad_enabled()
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=keep)
