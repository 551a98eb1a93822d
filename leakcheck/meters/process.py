"""How much memory this process occupies, by the operating system's count."""

import contextlib
import mmap
import sys

import psutil

from leakcheck.unpatched import read_file

_CONTAINER_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.current"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.usage_in_bytes"),
)


def process_memory() -> int:
    """Return the resident bytes that no file backs. Pages of shared libraries come in as code first runs."""
    if sys.platform != "linux":
        return int(psutil.Process().memory_info().rss)
    # psutil would read this with `open`, which a test may have mocked.
    _, resident, shared, *_ = map(int, read_file("/proc/self/statm").split())
    return (resident - shared) * mmap.PAGESIZE


def mapped_memory() -> int:
    """Return the private, writable bytes that are mapped. Writing to an untouched buffer does not raise it."""
    if sys.platform != "linux":
        return process_memory()
    return int(read_file("/proc/self/statm").split()[5]) * mmap.PAGESIZE


def available_memory() -> int:
    """Return how much more the machine could give this process, or its container if that is less."""
    if sys.platform != "linux":
        return int(psutil.virtual_memory().available)
    room = [int(read_file("/proc/meminfo").partition(b"MemAvailable:")[2].split()[0]) * 2**10]
    for limit, used in _CONTAINER_FILES:
        with contextlib.suppress(OSError, ValueError):  # there is no such group, or its limit is "max"
            room.append(max(int(read_file(limit)) - int(read_file(used)), 0))
    return min(room)
