"""The paths that earlier searches found, kept as addresses. They lead a NEAR search, and keep nothing alive.

An address is only ever compared with that of an object which a real reference leads to.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from leakcheck.heap.search import Forest, Guide

_KEPT = 64  # every search follows them all, and a suite seldom has more holders than this


class Trail(NamedTuple):
    """The old objects on the path to a holder."""

    steps: tuple[Guide, ...]

    @classmethod
    def to(cls, forest: Forest, node: int, range_of: Callable[[int], int], *, is_best: bool) -> "Trail":
        """Unless the path `is_best`, it shows the way and proves nothing."""
        steps = []
        while node >= 0:
            parent = forest.parents[node]
            if not forest.is_new[node]:
                above = id(forest.objects[parent]) if parent >= 0 else 0
                references = forest.lasting[node] if is_best else -1
                steps.append(Guide(id(forest.objects[node]), above, references, range_of(node)))
            node = parent
        return cls(tuple(steps))

    @property
    def is_best(self) -> bool:
        return self.steps[0].references >= 0


class RecentTrails:
    """The latest trail to each of the latest holders."""

    def __init__(self) -> None:
        self._trails: dict[int, Trail] = {}

    def add(self, trail: Trail) -> None:
        if not trail.steps:
            return
        known = self._trails.pop(end := trail.steps[0].address, trail)
        self._trails[end] = known if known.is_best and not trail.is_best else trail
        for old in list(self._trails)[:-_KEPT]:
            self._trails.pop(old, None)

    def all(self) -> list[Trail]:
        return list(self._trails.values())

    def clear(self) -> None:
        self._trails.clear()


def guides_along(trails: Iterable[Trail]) -> list[Guide]:
    """Of two guides for one object the later stands, so those that prove something come last."""
    return [step for trail in sorted(trails, key=lambda trail: trail.is_best) for step in trail.steps]
