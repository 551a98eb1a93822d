"""Notices steady growth that the hooks do not see: `malloc` through ctypes, `mmap`, the stacks of threads."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from leakcheck.engine.host.steady import MOST_RUNS
from leakcheck.engine.host.verdict import HEAP
from leakcheck.meters.heap_totals import heap_in_use
from leakcheck.meters.process import mapped_memory
from leakcheck.reports.model import Finding, Rate, ReportData, Unmeasured, fingerprint_of
from leakcheck.sizes import format_size
from leakcheck.tf.host import pool_in_use

_LEAST = 2**19  # bytes a run; the hooks' own tables can grow by less than this for several runs in a row
_HINT = (
    "No Python object holds it, and the allocator hooks did not see who made it. "
    "Look for a malloc that is called through ctypes or cffi, and free what it returns."
)
_MAPS = (
    "The process maps {} more on every call, which the hooks cannot name. "
    "Look for an mmap that is not closed, or a thread that does not end."
)


class UnseenGrowth:
    """What the heap and the mapped memory have, besides the recorded blocks, after each run."""

    def __init__(self) -> None:
        self._levels: list[tuple[int, int]] = []

    def note(self, recorded: int) -> None:
        recorded -= pool_in_use()  # the pool's regions are counted already
        self._levels.append(((heap_in_use() or 0) - recorded, mapped_memory() - recorded))

    def _rates(self) -> tuple[int, int]:
        heap, mapped = zip(*self._levels, strict=True) if self._levels else ((), ())
        return _least_rise(heap), _least_rise(mapped)

    @property
    def needs_another_run(self) -> bool:
        """An allocator maps more and more while its heap fragments, but not in every one of so many runs."""
        return max(self._rates()) >= _LEAST and len(self._levels) <= MOST_RUNS

    def added_to(self, report: ReportData | None) -> ReportData | None:
        (heap, mapped), whole = self._rates(), report or ReportData("")
        if heap >= _LEAST:
            rate = Rate("call", nbytes=heap)
            finding = Finding("growth", HEAP, fingerprint_of(HEAP), nbytes=heap, hint=_HINT, rate=rate)
            return replace(whole, findings=(*whole.findings, finding))
        if mapped >= _LEAST:
            gap = Unmeasured("", _MAPS.format(format_size(mapped)))
            return replace(whole, unmeasured=(*whole.unmeasured, gap))
        return report


def _least_rise(levels: Iterable[int]) -> int:
    return min((after - before for before, after in pairwise(levels)), default=0)
