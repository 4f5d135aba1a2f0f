"""Where a network runs, and in what precision."""

import os

import torch

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.options import PRECISIONS


def choose_device(name: str | None) -> torch.device:
    """The named device; by default CUDA if present (this rank's card), else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SatError(f"There is no device {name!r}. Use cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    if (device.index or 0) >= present.get(device.type, 0):
        raise SatError(f"PyTorch finds no device {name!r} on this machine. Use --device cpu.")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def product_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """The type for matrix products: 16 bits where the hardware computes in them."""
    if precision not in PRECISIONS:
        raise SatError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    # Cast weights are kept only outside training, whose CUDA graphs forbid it.
    keep = not torch.is_grad_enabled()
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=keep)
