"""Tuning the commands' memory management: glibc's allocator and Python's garbage collector."""

import atexit
import ctypes
import gc
import mmap
import platform

_MXFAST, _TRIM_THRESHOLD, _MMAP_THRESHOLD = 1, -1, -3  # parameter numbers for mallopt
# Each block is smaller than the mmap threshold, and all together than the trim threshold.
_BLOCK, _BLOCKS = 1 << 27, 6
_tuned = False  # only the commands tune the allocator; a user's Python process is left alone


def collect_garbage_less_often() -> None:
    """Skip most full garbage collections during start-up, and those at exit.

    Each one walks through all the objects that importing torch creates, and frees almost nothing.
    Young objects are still collected as often as before.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Keep freed memory in the process, so that the next batch causes no page faults."""
    global _tuned
    if platform.libc_ver()[0] == "glibc":
        _tuned = True
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_MMAP_THRESHOLD, 1 << 28)
        # Turn off fast bins: a small block in one stops its large free neighbours from merging.
        libc.mallopt(_MXFAST, 0)
        _grow_into_huge_pages(libc)


def release_freed_memory() -> None:
    """Return freed memory to the system. Otherwise the heap fragments and grows with each epoch."""
    if _tuned:
        libc = ctypes.CDLL(None)
        libc.malloc_trim(ctypes.c_size_t(0))
        _grow_into_huge_pages(libc)


def _grow_into_huge_pages(libc: ctypes.CDLL) -> None:
    """Ask for huge pages where the heap will grow next. That costs no memory until it is used."""
    libc.malloc.restype = ctypes.c_size_t
    blocks = [libc.malloc(ctypes.c_size_t(_BLOCK)) for _ in range(_BLOCKS)]
    for block in filter(None, blocks):
        page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_BLOCK), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
