"""Tuning the commands' memory management: glibc's allocator and Python's garbage collector."""

import atexit
import ctypes
import gc
import mmap
import platform

# The codes of these parameters in glibc's mallopt.
_MXFAST, _TRIM_THRESHOLD, _MMAP_THRESHOLD = 1, -1, -3
# The size in bytes and the number of the temporary allocations that are marked for huge pages. Each
# is below malloc's mmap threshold, so it comes from the heap. Their total is below the trim
# threshold, so the heap does not shrink when they are freed.
_BLOCK, _BLOCKS = 1 << 27, 6
# Whether malloc has been tuned. The sat-* commands tune it, and the Python API never does.
_tuned = False


def collect_garbage_less_often() -> None:
    """Skip most full garbage collections during start-up, and those at exit.

    Each one walks through all the objects that importing torch creates, and frees almost nothing.
    Young objects are still collected as often as before.
    """
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Make malloc keep freed memory for reuse, so that the next batch causes no page faults."""
    global _tuned
    if platform.libc_ver()[0] == "glibc":
        _tuned = True
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_MMAP_THRESHOLD, 1 << 28)
        # Turn off malloc's fast bins (lists of small freed blocks). A block in such a list stops
        # the large free blocks next to it from merging, which fragments the heap.
        libc.mallopt(_MXFAST, 0)
        _grow_into_huge_pages(libc)


def release_freed_memory() -> None:
    """Return freed memory to the system. Otherwise the heap fragments and grows with each epoch."""
    if _tuned:
        libc = ctypes.CDLL(None)
        libc.malloc_trim(ctypes.c_size_t(0))
        _grow_into_huge_pages(libc)


def _grow_into_huge_pages(libc: ctypes.CDLL) -> None:
    """Ask Linux to use huge pages for the heap's next allocations, to reduce page faults.

    The address range is only marked, so it takes no physical memory until it is used.
    """
    libc.malloc.restype = ctypes.c_size_t
    blocks = [libc.malloc(ctypes.c_size_t(_BLOCK)) for _ in range(_BLOCKS)]
    for block in filter(None, blocks):
        page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_BLOCK), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
