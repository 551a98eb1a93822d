"""New objects that are not the test's: those of imports, wider fixtures and warm-ups."""

import contextlib
from collections.abc import Callable

from leakcheck.heap.checker_refs import Own
from leakcheck.heap.collector import UnmeasurableError
from leakcheck.heap.marks import Mark, open_mark
from leakcheck.heap.weakset import WeakObjects
from leakcheck.tf import clear_caches, tracked, watched_types


class ExcludedObjects(Own):
    """Notes, weakly, the objects that are made during some stretches of time."""

    __slots__ = ("by_import", "objects", "unmeasured")

    def __init__(self) -> None:
        self.objects = WeakObjects()
        self.by_import: dict[str, WeakObjects] = {}
        """The part of `objects` that each import made."""
        self.unmeasured = ""
        """Why `objects` is incomplete, if it is."""

    def start(self, *, frees_garbage: bool = False) -> Callable[[], WeakObjects]:
        """Note what is made from now on. Return a function that stops this, and returns what was made."""
        try:
            mark = open_mark(watched_types)
        except UnmeasurableError as error:
            self.unmeasured = str(error)
            return WeakObjects
        return lambda: self._stop(mark, frees_garbage)

    def _stop(self, mark: Mark, frees_garbage: bool) -> WeakObjects:
        try:
            with contextlib.closing(mark):
                if frees_garbage and mark.new_objects(tracked().memory + tracked().composites):
                    clear_caches()
                    mark.collect_new()
                made = mark.new_objects(tracked().watched)
        except UnmeasurableError as error:
            self.unmeasured = str(error)
            return WeakObjects()
        self.objects.update(made)
        return WeakObjects(made)

    def on_import(self, module: str) -> Callable[[], None]:
        stop = self.start()

        def ended() -> None:
            if made := stop():
                self.by_import[module] = made

        return ended
