"""Running CPython's collector so that it really runs, and finding out which scanner this interpreter allows."""

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Literal, TypeVar

from leakcheck.heap import _native
from leakcheck.heap.checker_refs import Objects
from leakcheck.unpatched import gc, setting, system, time

_T = TypeVar("_T")
_PATIENCE_SECONDS = 2.0
_held_threshold = 0


class UnmeasurableError(Exception):
    """The check cannot give a verdict. The message is the reason."""


def when_idle(attempt: Callable[[], _T]) -> _T:
    """Call `attempt` until it no longer raises `Busy`, which lasts while another thread runs finalizers."""
    deadline = 0.0
    while True:
        try:
            return attempt()
        except _native.Busy:
            deadline = deadline or time.perf_counter() + _PATIENCE_SECONDS
            if time.perf_counter() > deadline:
                raise UnmeasurableError(
                    "a garbage collection was under way and did not end; is the check inside a finalizer?"
                ) from None
        time.sleep(0.001)


def collect(generation: int = 2) -> int:
    """Collect, and return the number of garbage objects."""

    def attempt() -> int:
        # gc.collect() silently does nothing while another thread collects: only the statistics show it.
        before = gc.get_stats()[generation]["collections"]
        debug = gc.get_debug()
        if debug:
            gc.set_debug(0)  # DEBUG_SAVEALL would keep the garbage, and the others would print
        try:
            freed = gc.collect(generation)
            if gc.get_stats()[generation]["collections"] == before:
                raise _native.Busy
        finally:
            if debug:
                gc.set_debug(debug)
        return freed

    return when_idle(attempt)


def full_collections() -> int:
    """Return how many have run in this process."""
    return int(gc.get_stats()[-1]["collections"])


def undisturbed(work: Callable[[], _T]) -> _T:
    """Call `work` with no automatic collection. Many short-lived objects would otherwise bring on a full one.

    It goes by the threshold: other threads save and restore `gc.isenabled()`, and could restore ours.
    """
    global _held_threshold
    if not (threshold := gc.get_threshold()[0]):
        return work()
    try:
        _held_threshold = threshold
        gc.set_threshold(0)
        return work()
    finally:
        _restore_threshold()


def _restore_threshold() -> None:
    global _held_threshold
    threshold, _held_threshold = _held_threshold, 0
    if threshold and not gc.get_threshold()[0]:
        gc.set_threshold(threshold)


# The thread that would restore it is missing from another thread's child.
if hasattr(system, "register_at_fork"):
    system.register_at_fork(after_in_child=_restore_threshold)


def _promotes_in_order() -> bool:
    probe: list[object] = []
    collect(0)
    return any(item is probe for item in gc.get_objects(1))


@functools.cache
def scanner() -> Literal["watermark", "census"]:
    """Return the scanner in use. LEAKCHECK_SCANNER=census asks for the slow one that reads no collector lists."""
    if "free-threading" in sys.version:
        raise UnmeasurableError(
            "free-threaded Python cannot hold its heap still for a scan; use a build with the GIL"
        )
    asked = setting("LEAKCHECK_SCANNER") or "watermark"
    if asked not in ("watermark", "census"):
        raise ValueError(f"LEAKCHECK_SCANNER={asked!r} is unknown: use 'watermark' or 'census'")
    # Another thread's collection can spoil a trial, but an incremental collector fails every one.
    if asked == "watermark" and _native.HAS_LISTS and any(_promotes_in_order() for _ in range(5)):
        return "watermark"
    return "census"


def tracked_objects() -> list[object] | None:
    """Return every tracked object for native code to go through, or None where it can read the lists itself."""
    return gc.get_objects() if scanner() == "census" else None


def instances(types: tuple[type, ...]) -> Objects:
    """Return the live instances of `types`, uncollected garbage included. Any thread may call it."""
    found = Objects()
    when_idle(lambda: _native.pick_instances(types, found, tracked_objects()))
    return found


def finalizers() -> Objects:
    """Return the classes, generators and callbacks whose code a full collection could run. It needs the watermark."""
    found = Objects()
    when_idle(lambda: _native.pick_finalizers(found))
    return found


def youngest_instances(types: tuple[type, ...]) -> Objects:
    """Return the instances of `types` that no collection has met yet. It may run during a collection."""
    found = Objects()
    _native.pick_instances(types, found, gc.get_objects(0))
    return found


def up_to_generation(generation: int) -> Objects:
    """Return the objects that a collection of `generation` looks at. It may run during a collection."""
    return Objects(itertools.chain.from_iterable(map(gc.get_objects, range(generation + 1))))


def array_type() -> type | None:
    """Return numpy.ndarray if NumPy is loaded."""
    found = getattr(sys.modules.get("numpy"), "ndarray", None)
    return found if isinstance(found, type) and found.__module__ == "numpy" else None
