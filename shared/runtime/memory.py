"""glibc's allocator, tuned for batches: it keeps freed blocks within an epoch, but not for good."""

import ctypes
import mmap
import platform

_MXFAST, _TRIM_THRESHOLD, _MMAP_THRESHOLD = 1, -1, -3  # mallopt's names for them
_BLOCK, _BLOCKS = 1 << 27, 6  # each is under the one threshold, and their sum under the other
_tuned = False  # only the commands tune it: a notebook's process is not ours


def keep_freed_memory() -> None:
    """Stop handing large blocks back, only to fault them in again at the next batch."""
    global _tuned
    if platform.libc_ver()[0] == "glibc":
        _tuned = True
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_MMAP_THRESHOLD, 1 << 28)
        libc.mallopt(_MXFAST, 0)  # or a small freed block keeps its large neighbours from merging
        _grow_into_huge_pages(libc)


def release_freed_memory() -> None:
    """Hand those blocks back. Kept for good, they splinter, and the heap grows with each epoch."""
    if _tuned:
        libc = ctypes.CDLL(None)
        libc.malloc_trim(ctypes.c_size_t(0))
        _grow_into_huge_pages(libc)


def _grow_into_huge_pages(libc: ctypes.CDLL) -> None:
    """Mark the addresses that the heap will take next. They cost no memory until they are used."""
    libc.malloc.restype = ctypes.c_size_t
    blocks = [libc.malloc(ctypes.c_size_t(_BLOCK)) for _ in range(_BLOCKS)]
    for block in filter(None, blocks):
        page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_BLOCK), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
