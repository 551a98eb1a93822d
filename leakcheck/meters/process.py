"""How much memory this process occupies, by the operating system's count."""

import mmap
import sys

import psutil

from leakcheck.unpatched import read_file


def process_memory() -> int:
    """Return the resident bytes that no file backs. Pages of shared libraries come in as code first runs."""
    if sys.platform != "linux":
        return int(psutil.Process().memory_info().rss)
    # psutil would read this with `open`, which a test may have mocked.
    _, resident, shared, *_ = map(int, read_file("/proc/self/statm").split())
    return (resident - shared) * mmap.PAGESIZE
