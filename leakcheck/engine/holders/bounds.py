"""Recognises a container that stops growing at a known size."""

import collections
import queue
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.edges import LRU_CACHE

_MAXLEN = vars(collections.deque)["maxlen"]


def bound_of(chains: Chains, container: int) -> str:
    """Return a sentence that gives the bound of `container`, or nothing if it has none."""
    objects = chains.forest.objects
    # A queue or a cache keeps its items in a container of its own, one step further down.
    for node, _, _ in chains.steps(container)[-2:]:
        if node >= 0 and (bound := _bound(objects[node], is_container=node == container)):
            return f"It is bounded by {bound}."
    return ""


def _bound(item: Any, *, is_container: bool) -> str:
    if safe_read.is_a(item, collections.deque):
        limit = _MAXLEN.__get__(item) if is_container else None
        return "" if limit is None else f"maxlen={limit}, and has {safe_read.length(item):,} items now"
    if type(item) is LRU_CACHE:
        limit = item.cache_info().maxsize  # type: ignore[attr-defined]
    elif safe_read.is_a(item, (queue.Queue, *safe_read.loaded_types("asyncio.Queue"))):
        limit = safe_read.attribute(item, "maxsize" if safe_read.is_a(item, queue.Queue) else "_maxsize")
    else:
        limit = safe_read.attribute(item, "_Cache__maxsize")  # cachetools
    return f"maxsize={limit}" if type(limit) is int and limit > 0 else ""
