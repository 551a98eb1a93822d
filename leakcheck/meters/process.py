"""How much memory this process occupies, by the operating system's count."""

import contextlib
import functools
import mmap
import re
import sys

import psutil

from leakcheck.unpatched import read_file

_RESIDENT_SHARED = re.compile(rb"RssShmem:\s*(\d+)")
_SHARED_SEGMENT = re.compile(
    rb"^(\w+)-(\w+) rw.s \S+ \S+ \S+ +(?:/dev/zero|/dev/shm/|/memfd:|/SYSV|\[anon)", re.MULTILINE
)
_CONTAINER_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.current"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.usage_in_bytes"),
)


def process_memory() -> int:
    """Return the resident bytes that no file on disk backs. Pages of shared libraries come in as code first runs."""
    if sys.platform != "linux":
        return int(psutil.Process().memory_info().rss)
    # psutil would read this with `open`, which a test may have mocked.
    _, resident, not_private, *_ = map(int, read_file("/proc/self/statm").split())
    return (resident - not_private) * mmap.PAGESIZE + _own_shared_memory(not_private)


@functools.lru_cache(maxsize=1)
def _own_shared_memory(not_private: int) -> int:
    """It is a part of the pages that are not private, so it is read again only when their count has moved."""
    return shared_memory("self")


def shared_memory(process: int | str) -> int:
    """Return the resident bytes of a process's shared memory. Linux alone tells them, and gVisor does not."""
    line = _RESIDENT_SHARED.search(read_file(f"/proc/{process}/status")) if sys.platform == "linux" else None
    return int(line[1]) * 2**10 if line else 0


def mapped_memory() -> int:
    """Return the writable bytes that are mapped, without files on disk. Writing to an old buffer does not raise it."""
    if sys.platform != "linux":
        return process_memory()
    _, _, not_private, _, _, private, *_ = map(int, read_file("/proc/self/statm").split())
    segments = (
        _SHARED_SEGMENT.findall(read_file("/proc/self/maps")) if _own_shared_memory(not_private) else ()
    )
    return private * mmap.PAGESIZE + sum(int(end, 16) - int(start, 16) for start, end in segments)


def available_memory() -> int:
    """Return how much more the machine could give this process, or its container if that is less."""
    if sys.platform != "linux":
        return int(psutil.virtual_memory().available)
    room = [int(read_file("/proc/meminfo").partition(b"MemAvailable:")[2].split()[0]) * 2**10]
    for limit, used in _CONTAINER_FILES:
        with contextlib.suppress(OSError, ValueError):  # there is no such group, or its limit is "max"
            room.append(max(int(read_file(limit)) - int(read_file(used)), 0))
    return min(room)
