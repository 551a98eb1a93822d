"""A careful reading of the process's heap after one run of a test, and the changes from one to the next."""

import contextlib
import io
import sys
from collections import Counter
from dataclasses import dataclass, field

from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host.native_causes import Origin, Origins
from leakcheck.engine.host.python_holders import PythonHolder
from leakcheck.engine.host.weighing import NO_HOLDERS, Weighing, weigh_holders
from leakcheck.engine.options import Options
from leakcheck.heap import collector, safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.search import Level
from leakcheck.meters.heap_totals import heap_in_use
from leakcheck.meters.hooks import Recording
from leakcheck.tf import clear_caches
from leakcheck.tf.host import counters, pool_in_use
from leakcheck.unpatched import time

_LATE_FREES = 0.002  # seconds; TensorFlow's workers let go of an op's memory just after they report it done
_IN_AN_IMAGE = 2**8  # an image leaves out the sizes of smaller branches
_ALIKE = 0.02  # a full buffer that drops an item gains so nearly what is new in it only by rare chance
_SMALL_HOLDERS = 8  # holders down to this part of the tolerance are followed, since they add up


@dataclass
class Change:
    """What one run added."""

    holders: Counter[str] = field(default_factory=Counter)
    filled: set[str] = field(default_factory=set)
    """The bounded holders that gained items, or that let go of something as they took more in."""
    sharers: Counter[str] = field(default_factory=Counter)
    """The items that each sharer gained. One that was not seen before counts as having gained one."""
    native: Counter[Origin] = field(default_factory=Counter)
    heap: int | None = None
    """What the whole heap gained, by the allocator's own count."""
    counters: Counter[str] = field(default_factory=Counter)


def clear_interpreter_caches() -> None:
    """CPython's cache of attributes keeps names alive, which looks like a leak of 64 bytes an op."""
    getattr(sys, "_clear_internal_caches" if sys.version_info >= (3, 13) else "_clear_type_cache")()


def join_captured_logs() -> None:
    """Up to Python 3.11 a StringIO keeps its text in a list that looks held by native code, until it is read."""
    for handler in getattr(safe_read.loaded("logging.root"), "handlers", ()):
        if safe_read.is_a(handler, safe_read.loaded_types("_pytest.logging.LogCaptureHandler")):
            with contextlib.suppress(TypeError, ValueError):  # the test has replaced or closed it
                io.StringIO.read(handler.stream, 0)


def settle() -> None:
    """Free all that can be freed. A full collection also empties CPython's lists of spare objects."""
    clear_caches()
    if collector.collect():
        time.sleep(_LATE_FREES)
        collector.collect()  # finalizers may have let go of more
    clear_interpreter_caches()
    join_captured_logs()


def exempt_streams(query: KnownQuery) -> KnownQuery:
    """A test runner may keep what a test prints."""
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            query.add_root(stream, Level.EXEMPT, "<captured output>")
    return query


class Readings(Own):
    """Each reading costs a full collection and a weighing of the heap."""

    def __init__(self, options: Options, recording: Recording | None) -> None:
        self.changes: list[Change] = []
        self.holders: dict[str, PythonHolder] = {}
        """Each holder as it was last seen."""
        self.origins = None if recording is None else Origins(recording)
        self.least = max(options.host_tolerance // _SMALL_HOLDERS, 1)
        self._options, self._recording = options, recording
        self._last: Weighing | None = None
        self._native = Counter[int]()
        self._heap: int | None = None
        self._counters: dict[str, int] = {}

    def take(self, query: KnownQuery) -> None:
        """Call it under `paused`, after `settle`."""
        self._compare_with_last(query)
        settle()  # or the next reading would free what this one left, and that would cancel a leak
        self._heap = _heap_level()

    def _compare_with_last(self, query: KnownQuery) -> None:
        heap, counts = _heap_level(), counters()
        blocks = None if self._recording is None else self._recording.blocks()
        last, known = self._last, self.holders
        weighing = weigh_holders(
            exempt_streams(query),
            self._options,
            least=self.least if last else NO_HOLDERS,
            earlier=last.image if last else None,
            blocks=blocks,
            watched=Objects(address for holder in known.values() for address in holder.addresses),
        )
        native = Counter[int]()
        for total in () if blocks is None else blocks.totals(weighing.claimed):
            native[total.site] += total.nbytes
        if last is not None:
            change = Change(heap=None if heap is None or self._heap is None else heap - self._heap)
            for name, holder in weighing.holders.items():
                # A new object may have replaced another, so only its size at the last reading shows a gain.
                earlier = known[name].nbytes if name in known else holder.nbytes - holder.gain
                is_by_size = holder.is_new or holder.nbytes < _IN_AN_IMAGE
                change.holders[name] = holder.nbytes - earlier if is_by_size else holder.gain
                before = known[name].bound if name in known else None
                if holder.bound and (
                    abs(holder.gain - holder.fresh) > _ALIKE * holder.fresh
                    or (before and before != holder.bound)
                ):
                    change.filled.add(name)
                lengths = (
                    {each.holder: each.length or 0 for each in known[name].sharers} if name in known else {}
                )
                for sharer in holder.sharers:
                    length = sharer.length or 0
                    change.sharers[sharer.holder] = length - lengths.get(sharer.holder, length - 1)
            if self.origins is not None:
                sites = native.keys() | self._native.keys()
                moved = ((site, native[site] - self._native[site]) for site in sites)
                change.native = self.origins.totals(pair for pair in moved if pair[1])
            change.counters = Counter(
                {name: count - self._counters.get(name, 0) for name, count in counts.items()}
            )
            self.changes.append(change)
            self.holders = {**known, **weighing.holders}
        self._last, self._native, self._counters = weighing, native, counts


def _heap_level() -> int | None:
    return None if (level := heap_in_use()) is None else level + pool_in_use()
