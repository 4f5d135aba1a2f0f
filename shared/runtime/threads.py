"""Setting how torch's CPU threads wait for each other. This module does not import torch."""

import os


def yield_idle_threads() -> None:
    """Make waiting OpenMP threads sleep instead of spin. Call this before importing torch.

    By default a waiting thread spins for milliseconds. On a busy machine, it then occupies the core
    that a working thread needs, and that happens at each of a training step's many operations.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        # GNU OpenMP: spin 1,000 times (tens of microseconds) before sleeping.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
        os.environ.setdefault("KMP_BLOCKTIME", "0")  # LLVM and Intel OpenMP: sleep without spinning
