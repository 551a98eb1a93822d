"""How much memory this process occupies, by the operating system's count."""

import mmap
import sys

from leakcheck.heap.signals import reraise_from_handler
from leakcheck.unpatched import read_file


def process_memory() -> int | None:
    """Return the resident bytes that no file backs, or None where they cannot be read.

    Linux leaves out the pages of shared libraries, which come in as code first runs and look like growth.
    """
    if sys.platform == "linux":
        try:
            _, resident, shared, *_ = map(int, read_file("/proc/self/statm").split())
        except (OSError, ValueError) as error:
            reraise_from_handler(error)
            return None
        return (resident - shared) * mmap.PAGESIZE
    else:
        try:
            import psutil  # type: ignore[import-untyped, import-not-found, unused-ignore]
        except ImportError:
            return None
        return int(psutil.Process().memory_info().rss)
