"""Labels a suite's allocations by test, and fails a test that leaves many bytes with a Python holder."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host.native_causes import Origins
from leakcheck.engine.host.python_holders import BULK_BLOCK, MUCH_BULK, PythonHolder
from leakcheck.engine.host.readings import exempt_streams, join_captured_logs
from leakcheck.engine.host.weighing import NO_HOLDERS, Weighing, weigh_holders
from leakcheck.engine.options import Options
from leakcheck.engine.probe import Probe
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap import collector, imports
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.sizes import HeapImage, NativeSizes
from leakcheck.heap.weakset import WeakObjects
from leakcheck.meters.heap_totals import heap_in_use
from leakcheck.meters.hooks import Blocks, HooksUnavailable, Recording, paused
from leakcheck.meters.process import process_memory
from leakcheck.reports.model import Finding, ReportData
from leakcheck.tf import library_folders, tracked
from leakcheck.tf.host import pool_in_use

IMPORTS = 1
"""The label of what imports allocate. The nth test has the label 2n, and what is not charged to it has 2n + 1."""

_LEAST_TOLERANCE = 2**14  # below this, pytest's own record of a test would bring on a weighing
_SAMPLES = 16  # in a tolerance's worth of small blocks, which then errs by a quarter
_LONGEST_INTERVAL = 2**16
_SMALL_HOLDERS = 8  # holders down to this part of the tolerance are looked at, since they add up


class SuiteHeap(Own):
    """The sampled recording of one process's tests. Without hooks it keeps images of the Python heap instead."""

    def __init__(self, options: Options, tolerance: int) -> None:
        self.options, self.tolerance = options, max(tolerance, _LEAST_TOLERANCE)
        self.interval = min(self.tolerance // _SAMPLES, _LONGEST_INTERVAL)
        self.tests: list[str] = []
        self.recording: Recording | None = None
        self.origins: Origins | None = None
        self.why_no_hooks = ""
        self.first_image: HeapImage | None = None
        self.last_image: HeapImage | None = None
        self.label = 0
        self.older = WeakObjects(collector.instances(tracked().sampled))
        """The tensors, variables and graphs from before the first test."""
        try:
            self.recording = Recording(self.interval, library_folders())
            self.origins = Origins(self.recording)
        except HooksUnavailable as reason:
            self.why_no_hooks = str(reason)
            self.first_image = weigh_holders(KnownQuery(), options, least=NO_HOLDERS).image
            self.take_image()
        imports.listen(self._importing)

    def take_image(self) -> None:
        self.last_image = weigh_holders(
            KnownQuery(), self.options, least=NO_HOLDERS, native_sizes=NativeSizes
        ).image

    def begin(self, test: str) -> None:
        self.tests.append(test)
        self.relabel(2 * len(self.tests))

    def relabel(self, label: int) -> None:
        self.label = label
        if self.recording is not None:
            self.recording.label(label)

    def _importing(self, module: str) -> Callable[[], None]:
        before = self.label
        self.relabel(IMPORTS)
        # Another thread's import may outlast the test in which it began.
        return lambda: self.relabel(before if self.label == IMPORTS else self.label)

    def close(self) -> None:
        imports.stop_listening(self._importing)
        if self.recording is not None:
            self.recording.close()


class SuiteProbe(Probe):
    """Looks at one counter after each test. The heap is weighed only if much is left that could be Python's."""

    def __init__(self, options: Options, heap: SuiteHeap) -> None:
        super().__init__(options)
        self._heap = heap
        self._tolerance = max(options.tolerance, _LEAST_TOLERANCE) if options.tolerance else heap.tolerance
        self._label = self._level = 0

    def start(self, *, is_warm_up: bool) -> None:
        heap = self._heap
        self._label = 2 * len(heap.tests)
        heap.relabel(self._label)
        if heap.recording is None:
            self._level = _heap_level()
            imports.listen(self._importing)

    def cancel(self) -> None:
        imports.stop_listening(self._importing)
        if self._heap.label == self._label:
            self._heap.relabel(self._label + 1)

    def _importing(self, module: str) -> Callable[[], None]:
        stack = contextlib.ExitStack()
        stack.enter_context(self.paused())
        return stack.close

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        heap = self._heap
        label, left = heap.label, self._left()
        heap.relabel(self._label + 1)
        try:
            yield
        finally:
            heap.relabel(label)
            if heap.recording is None:
                if self._left() - left > self._tolerance // _SMALL_HOLDERS and left <= self._tolerance:
                    heap.take_image()  # or the next weighing would charge it to the test
                self._level = _heap_level() - left

    def _left(self) -> int:
        recording = self._heap.recording
        return _heap_level() - self._level if recording is None else recording.live_bytes(self._label)

    def look(self) -> None:
        """Call it before the check closes. It spares a test that left little all further work."""
        self.needs_survivors = self._left() <= self._tolerance

    def finish(self, survivors: Survivors) -> ReportData | None:
        if self.needs_survivors:
            return None
        with paused():
            survivors.collect()
            join_captured_logs()
            if (left := self._left()) <= self._tolerance:
                return None
            findings = [_charged(holder, left) for holder in self._holders(survivors) if not holder.is_exempt]
            # The check of tensors has already failed the test for those that it knows.
            known = {finding.fingerprint for finding in survivors.verdict().findings}
        leaks = [f for f in findings if f.kind == "leak" and f.nbytes > 0]
        leaks = [f for f in leaks if known.isdisjoint((f.fingerprint, *f.aliases))]
        fails = sum(f.nbytes for f in leaks if not f.excused_by) > self._tolerance
        shown = tuple(f for f in leaks if (f.nbytes > self._tolerance if f.excused_by else fails))
        return ReportData("", shown).accepting(lambda f: bool(f.excused_by), "ignore") if shown else None

    def _holders(self, survivors: Survivors) -> list[PythonHolder]:
        heap = self._heap
        if heap.recording is None or heap.origins is None:
            weighing = self._weigh(survivors, None, user_code_only=False)
            heap.last_image = weighing.image
            return list(weighing.holders.values())
        blocks = heap.recording.blocks().with_label(self._label.__eq__)
        made = heap.origins.totals((total.site, total.nbytes) for total in blocks.totals())
        roles = ("python", "tensor", "native")
        if sum(nbytes for origin, nbytes in made.items() if origin.cause.role in roles) <= self._tolerance:
            return []
        weighing = self._weigh(survivors, blocks, user_code_only=True)
        # Only large data fails a test in a library's holder. The rest is weighed once, at the end.
        rows = zip(weighing.claimed, blocks.rows(), strict=True)
        large = (row for is_claimed, row in rows if not is_claimed and row.size >= BULK_BLOCK)
        if sum(row.size for row in large if heap.origins.of(row.site).cause.role == "python") >= MUCH_BULK:
            weighing = self._weigh(survivors, blocks, user_code_only=False)
        return list(weighing.holders.values())

    def _weigh(self, survivors: Survivors, blocks: Blocks | None, *, user_code_only: bool) -> Weighing:
        return weigh_holders(
            exempt_streams(survivors.holder_search.query()),
            self.options,
            least=self._tolerance // _SMALL_HOLDERS,
            earlier=self._heap.last_image,
            blocks=blocks,
            user_code_only=user_code_only,
            native_sizes=NativeSizes,
            is_new=survivors.holder_search.is_new,
            mark=survivors.mark,
        )


def _charged(holder: PythonHolder, left: int) -> Finding:
    """A sample can overshoot, and an image can be older than the test. Both have a sure upper bound."""
    finding = holder.after_one_run()
    return replace(finding, nbytes=min(finding.nbytes, holder.nbytes, left))


def _heap_level() -> int:
    return (heap_in_use() or process_memory()) + pool_in_use()
