"""Recognises a container that stops growing at a known number of items."""

import collections
import itertools
import operator
import queue
from dataclasses import replace
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.edges import LRU_CACHE
from leakcheck.reports.model import Finding
from leakcheck.sizes import format_size

_MAXLEN = vars(collections.deque)["maxlen"]
_ITEMS_GROW = "Look for an item that refers to an older one, or that has a container of its own which grows."


class Bound(NamedTuple):
    """A container's limit. It excuses the growth that comes with more items, and no other."""

    option: str
    limit: int
    items: int

    def when_full(self, nbytes: int) -> int:
        """Return the size that it is heading for, if it has `nbytes` now."""
        return nbytes * self.limit // max(self.items, 1)

    def excusing(self, finding: Finding) -> Finding:
        note = f"It is bounded by {self.option}={self.limit}, and has {self.items:,} items now."
        if 0 < self.items < self.limit and finding.size:
            note += f" When it is full, it will have about {format_size(self.when_full(finding.size))}."
        return replace(finding, kind="live", hint="", notes=(note,))

    def outgrown(self, finding: Finding) -> Finding:
        note = f"{self.option}={self.limit} limits how many items it has, but not how much they keep."
        return replace(finding, kind="leak", hint=_ITEMS_GROW, notes=(note,))


def bound_of(chains: Chains, container: int) -> Bound | None:
    objects = chains.forest.objects
    # A queue or a cache keeps its items in a container of its own, one step further down.
    for node, _, _ in chains.steps(container)[-2:]:
        if node >= 0 and (bound := _bound(objects[node], is_container=node == container)):
            return bound
    return None


def _bound(item: Any, *, is_container: bool) -> Bound | None:
    if safe_read.is_a(item, collections.deque):
        limit = _MAXLEN.__get__(item) if is_container else None
        return None if limit is None else Bound("maxlen", limit, _items_in(item))
    if type(item) is LRU_CACHE:
        *_, limit, items = item.cache_info()  # type: ignore[attr-defined]
    elif safe_read.is_a(item, queue.Queue):
        limit, items = (
            safe_read.attribute(item, "maxsize"),
            safe_read.length(safe_read.attribute(item, "queue")),
        )
    elif safe_read.is_a(item, safe_read.loaded_types("asyncio.Queue")):
        limit, items = (
            safe_read.attribute(item, "_maxsize"),
            safe_read.length(safe_read.attribute(item, "_queue")),
        )
    else:  # cachetools
        limit, items = (
            safe_read.attribute(item, "_Cache__maxsize"),
            safe_read.attribute(item, "_Cache__currsize"),
        )
    return Bound("maxsize", limit, items) if type(limit) is int and type(items) is int and limit > 0 else None


def _items_in(buffer: Any) -> int:
    """Leave out the placeholders that it was made with, as in `deque([None] * n, maxlen=n)`."""
    ends = map(collections.deque.__getitem__, itertools.repeat(buffer), (0, 1, -1, -2))
    try:
        first, second, last, second_last = ends
    except IndexError:
        return safe_read.length(buffer) or 0
    filler = first if first is second else last if last is second_last else safe_read.MISSING
    if filler is safe_read.MISSING:
        return safe_read.length(buffer) or 0
    # One call into C makes and uses the iterator, so no other thread can change the buffer under it.
    items = itertools.chain.from_iterable(map(collections.deque.__iter__, [buffer]))
    return sum(map(operator.is_not, items, itertools.repeat(filler)))
