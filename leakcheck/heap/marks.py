"""Marks: which objects were made since a point in time."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from leakcheck.heap import _native
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.collector import UnmeasurableError, collect, instances, scanner, when_idle
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.unpatched import gc

_FROZEN = "gc.freeze() or gc.unfreeze() ran during the check; call it before the check instead"
_LOSSES = {
    1: _FROZEN,
    2: "a full collection ran while leakcheck's entry was missing from gc.callbacks; do not clear that list",
    3: "there was no memory to note the new objects during a full collection",
}


class Mark(Own, ABC):
    """A point in time, which can list the objects made since."""

    __slots__ = ()

    watermark: _native.Watermark | None

    @abstractmethod
    def new_objects(self, types: tuple[type, ...]) -> Objects:
        """Return the instances of `types` made since the mark, uncollected garbage included."""

    @abstractmethod
    def collect_new(self) -> int:
        """Free the garbage among the new objects, and return how many objects it had."""

    @abstractmethod
    def close(self) -> None:
        """Undo all that the mark changed. Closing twice is harmless."""


def open_mark(types: Callable[[], tuple[type, ...]]) -> Mark:
    """Mark this moment. The mark may be asked about `types()`, and about types that are defined later."""
    return WatermarkMark() if scanner() == "watermark" else CensusMark(types())


class WatermarkMark(Mark):
    """Costs as much as what was made since; see csrc/heap/watermark.h."""

    __slots__ = ("watermark",)
    watermark: _native.Watermark

    def __init__(self) -> None:
        # Planting moves the young objects to the oldest generation. Garbage among them would wait there for a full
        # collection, and pile up over a suite.
        if gc.isenabled() and not gc.get_debug():
            gc.collect(1)
        self.watermark = when_idle(_native.Watermark)

    def new_objects(self, types: tuple[type, ...]) -> Objects:
        found = Objects()
        if loss := when_idle(lambda: self.watermark.pick_new(types, found)):
            raise UnmeasurableError(_LOSSES[loss])
        return found

    def collect_new(self) -> int:
        return collect(1 if self.watermark.rejuvenate() else 2)

    def close(self) -> None:
        self.watermark.remove()


class CensusMark(Mark):
    """Costs as much as the heap: remembers every old instance, by a weak reference since addresses are reused."""

    __slots__ = ("_frozen", "_old")
    watermark = None

    def __init__(self, types: tuple[type, ...]) -> None:
        self._old: dict[int, weakref.ref[Any] | None] = {}
        self._frozen = gc.get_freeze_count()
        for item in instances(types):
            self._remember(item)

    def _remember(self, item: object) -> None:
        try:
            self._old[id(item)] = weakref.KeyedRef(item, self._on_cleared, id(item))
        except TypeError as error:
            reraise_from_handler(error)
            self._old[id(item)] = None

    def _on_cleared(self, reference: "weakref.KeyedRef[int, Any]") -> None:
        # A collection clears the weak references to garbage before a finalizer can resurrect it, and an old object
        # would then look new. So refer to it afresh: if it does die, that reference is cleared as it is freed.
        if reference.key in self._old and (item := _native.unless_freed(reference.key)) is not None:
            self._remember(item)

    def _is_old(self, item: object) -> bool:
        if id(item) not in self._old:
            return False
        reference = self._old[id(item)]
        return reference is None or reference() is item

    def new_objects(self, types: tuple[type, ...]) -> Objects:
        # Frozen objects are missing from a census; the count falls as they die.
        frozen = gc.get_freeze_count()
        if frozen > self._frozen or (self._frozen and not frozen):
            raise UnmeasurableError(_FROZEN)
        return Objects(item for item in instances(types) if not self._is_old(item))

    def collect_new(self) -> int:
        return collect()

    def close(self) -> None:
        self._old.clear()
