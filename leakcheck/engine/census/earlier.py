"""What a census remembers, so that a later one can tell what is new. It keeps nothing alive."""

import weakref
from dataclasses import replace

from leakcheck.engine.census.listed import Listed
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.weakset import WeakObjects
from leakcheck.meters.heap_totals import heap_in_use
from leakcheck.meters.process import process_memory, shared_memory
from leakcheck.reports.model import ReportData
from leakcheck.sizes import format_size
from leakcheck.tf.host import pool_in_use

_MUCH = 2**25  # a first `fit` takes about this much for TensorFlow's own set-up
_SLACK = 1.25  # a holder's size is known within a quarter
_UNLISTED = (
    "The process also gained at least {} that no listed holder has. It may be garbage, or memory in native code or "
    "in an older variable. To name it, run the code under assert_no_host_growth or Monitor(host=True)."
)

# A report stays plain data that pickles, so this is kept beside it, by its id, for as long as it lives.
_BY_REPORT: dict[int, "Earlier"] = {}


class Earlier(Own):
    """The objects and holders that one census saw, for `census(since=...)` to leave out."""

    def __init__(self, objects: Objects, large: list[Listed] | None) -> None:
        """`large` are the holders of other memory, if they were looked for."""
        self.objects = WeakObjects(objects)
        self._has_host = large is not None
        self._levels = _levels() if self._has_host else (0, 0)
        self._by_name = {entry.finding.holder: _amounts(entry) for entry in large or ()}
        self._by_object = {_ids(entry): _amounts(entry) for entry in large or () if entry.objects}

    def keep_for(self, report: ReportData) -> None:
        _BY_REPORT[id(report)] = self
        weakref.finalize(report, _BY_REPORT.pop, id(report), None)

    @staticmethod
    def of(report: object, *, host: bool) -> "Earlier":
        if not isinstance(report, ReportData):
            raise TypeError(f"since is the report of an earlier census(), not {type(report).__name__}")
        if (earlier := _BY_REPORT.get(id(report))) is None:
            raise ValueError("since must be the very report that a census() in this process returned")
        if host and not earlier._has_host:
            raise ValueError("host=True needs an earlier census that was also taken with host=True")
        return earlier

    def gains(self, large: list[Listed], least: int) -> list[Listed]:
        """Return the holders that have gained `least` bytes, each with its gain as its size."""
        gained = []
        for entry in large:
            now = entry.finding
            # The same objects can get another name, as an output does when it moves from `_` to `__`.
            size, count, nbytes = self._by_object.get(_ids(entry)) or self._by_name.get(now.holder, (0, 0, 0))
            if not size:
                gained.append(entry)
            elif now.size - size >= least:
                count = max(now.count - count, 0)
                finding = replace(
                    now,
                    retained=now.size - size,
                    count=count,
                    nbytes=max(now.nbytes - nbytes, 0),
                    objects=((now.objects[0][0], count),) if count and len(now.objects) == 1 else (),
                    notes=(f"It had {format_size(size)}, and now has {format_size(now.size)}.", *now.notes),
                )
                gained.append(Listed(finding, entry.objects))
        return gained

    def unlisted_gain(self, later: "Earlier", listed: list[Listed]) -> tuple[str, ...]:
        """Return a note if the process has gained much that these holders do not have."""
        gain = min(now - then for now, then in zip(later._levels, self._levels, strict=True))
        rest = gain - int(_SLACK * sum(entry.finding.size for entry in listed))
        return (_UNLISTED.format(format_size(rest)),) if later._has_host and rest >= _MUCH else ()


def _levels() -> tuple[int, int]:
    """Process memory also counts freed heap, and the heap also counts pages that were never written."""
    return process_memory(), (heap_in_use() or process_memory()) + pool_in_use() + shared_memory("self")


def _amounts(entry: Listed) -> tuple[int, int, int]:
    return entry.finding.size, entry.finding.count, entry.finding.nbytes


def _ids(entry: Listed) -> tuple[int, ...]:
    return tuple(map(id, entry.objects))
