"""The size of the process's heap, as its allocators count it. This needs no hooks.

The allocators are glibc's from 2.33, or a preloaded jemalloc or tcmalloc, and CPython's for small objects.
"""

from leakcheck.meters import _hooks


def heap_in_use() -> int | None:
    """Return the bytes that are allocated, or None if the allocator does not say."""
    totals = _hooks.heap_totals()
    return None if totals is None else totals[0]


def heap_free() -> int | None:
    """Return the bytes that are free but not given back to the system, or None if the allocator does not say."""
    totals = _hooks.heap_totals()
    return None if totals is None else totals[1]
