import platform
import subprocess
import sys
from pathlib import Path

import pytest

# In a process of its own, whose heap nothing has used yet.
PROBE = """
import ctypes, re
from show_attend_tell.shared.runtime import memory

def resident_megabytes():
    return int(re.search(r"VmRSS:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024

def may_use_huge_pages(block):
    address = ctypes.addressof(ctypes.c_char.from_buffer(block, len(block) // 2))
    areas = r"^(\\w+)-(\\w+) .*?VmFlags:([^\\n]*)"
    for start, end, flags in re.findall(areas, open("/proc/self/smaps").read(), re.M | re.S):
        if int(start, 16) <= address < int(end, 16):
            return "hg" in flags.split()

memory.release_freed_memory()  # alone, it leaves the host's heap as it is
assert may_use_huge_pages(bytearray(64 << 20)) is False
before = resident_megabytes()
for tune in memory.keep_freed_memory, memory.release_freed_memory:
    tune()
    assert resident_megabytes() < before + 32
    assert may_use_huge_pages(bytearray(64 << 20))
    assert resident_megabytes() > before + 48
"""


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or not Path("/sys/kernel/mm/transparent_hugepage").exists(),
    reason="needs glibc, and a kernel with huge pages",
)
def test_the_heap_grows_into_huge_pages_and_keeps_freed_blocks_until_they_are_released():
    subprocess.run([sys.executable, "-P", "-c", PROBE], check=True)
