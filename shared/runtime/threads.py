"""How torch's threads wait for each other. Nothing here imports torch."""

import os


def yield_idle_threads() -> None:
    """Have a waiting thread sleep soon. OpenMP reads this once, as torch is imported.

    Left alone, it spins for milliseconds. Beside another busy process, it then holds the very core
    that the thread it waits for needs, at each of a step's thousand small operations.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # GNU's, on Linux: tens of microseconds
        os.environ.setdefault("KMP_BLOCKTIME", "0")  # LLVM's and Intel's, in milliseconds
