"""A set of objects by identity that keeps none of them alive."""

import weakref
from collections.abc import Iterable
from typing import Any

from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.signals import reraise_from_handler


class WeakObjects(Own):
    """Unlike `weakref.WeakSet` it calls neither `__hash__` nor `__eq__`, which tensors refuse or overload.

    Objects that allow no weak reference are left out.
    """

    __slots__ = ("_references",)

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        self._references: dict[int, weakref.ref[Any]] = {}
        if objects:
            self.update(objects)

    def update(self, objects: Iterable[Any]) -> None:
        for item in objects:
            try:
                self._references[id(item)] = weakref.ref(item)
            except TypeError as error:
                reraise_from_handler(error)

    def alive(self) -> Objects:
        return Objects(item for reference in self._references.values() if (item := reference()) is not None)

    def __contains__(self, item: object) -> bool:
        reference = self._references.get(id(item))
        return reference is not None and reference() is item

    def __len__(self) -> int:
        """The objects that were added, dead ones too."""
        return len(self._references)
