"""Finding an NVIDIA GPU without PyTorch, to say which PyTorch build would run on it."""

import os
import subprocess

_QUERY = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
# CUDA 13 needs driver 580 and compute capability 7.5 (Turing).
# CUDA 12.6 runs on older drivers and GPUs, but not from capability 10 (Blackwell) onward.
_CUDA_13_DRIVER, _TURING, _BLACKWELL = 580, 7.5, 10


def install_advice(torch_version: str) -> str | None:
    """Return a message that names the GPU and the commands that install a PyTorch for it.

    Return None if there is no NVIDIA GPU, or if CUDA_VISIBLE_DEVICES hides them all.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        listed = subprocess.run(_QUERY, capture_output=True, text=True, timeout=10, check=True)
        name, driver, capability = listed.stdout.splitlines()[0].rsplit(", ", 2)
        old_driver, generation = int(driver.split(".")[0]) < _CUDA_13_DRIVER, float(capability)
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None
    build = "cu126" if generation < _TURING or (old_driver and generation < _BLACKWELL) else "cu130"
    update = f"update the driver to {_CUDA_13_DRIVER} or newer, and " * (
        old_driver and build == "cu130"
    )
    return (
        f"This machine has a GPU ({name}, driver {driver}) that PyTorch {torch_version} cannot "
        f"use. To use it, {update}run:\n"
        "  pip uninstall -y torch torchvision\n"
        f"  pip install torch torchvision --index-url https://download.pytorch.org/whl/{build}"
    )
