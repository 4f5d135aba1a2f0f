"""Files that are slow to compute and safe to delete, stored in the user's cache folder."""

import gzip
import hashlib
import json
import os
import threading
import zlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from show_attend_tell import __version__
from show_attend_tell.shared.files import write_bytes

MAX_FILES = 16  # the maximum number of cached files of each kind
# Threads write one at a time, because those of one process would use the same temporary file name.
_WRITING = threading.Lock()


def cache_path(kind: str, key: object) -> Path:
    """Return the path at which a result is cached. `key` is JSON data that holds all its inputs."""
    digest = hashlib.sha256(json.dumps([__version__, key]).encode()).hexdigest()
    return user_cache_path("show-attend-tell", appauthor=False) / kind / f"{digest[:32]}.gz"


def read_cached(path: Path) -> bytes | None:
    """Return the content of a cached file, or None if it is absent or damaged."""
    try:
        content = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error):
        return None
    with suppress(OSError):
        os.utime(path)  # mark the file as recently used, so that it is evicted last
    return content or None


def write_cached(path: Path, content: bytes) -> bool:
    """Write a gzip file to the cache, and return whether that worked. Concurrent calls are safe."""
    try:
        with _WRITING:
            write_bytes(path, gzip.compress(content, compresslevel=1))
    except OSError:
        return False
    # Evict the least recently used files. Ignore errors, because another command may be deleting or
    # reading the same files.
    with suppress(OSError):
        for old in sorted(path.parent.iterdir(), key=lambda p: p.stat().st_mtime_ns)[:-MAX_FILES]:
            old.unlink()
    return True
