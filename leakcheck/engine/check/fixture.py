"""Checks something that lives across many tests, such as a module's fixture, by what it made."""

import contextlib
from collections.abc import Callable, Iterator

from leakcheck.engine.check.excluded import ExcludedObjects
from leakcheck.engine.errors import reason_for, unmeasured
from leakcheck.engine.options import Options
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.engine.tensors.holder_search import HolderSearch
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap import collector, imports, safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.marks import Mark
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.model import ReportData
from leakcheck.tf import FixtureState, tracked


class _Made(Mark):
    """A mark whose new objects are a given set, long since old to the collector."""

    watermark = None

    def __init__(self, objects: WeakObjects) -> None:
        self._objects = objects

    def new_objects(self, types: tuple[type, ...]) -> Objects:
        shapes = tracked().shapes
        return Objects(
            item
            for item in self._objects.alive()
            if safe_read.is_a(item, types) and not safe_read.is_a(item, shapes)
        )

    def collect_new(self) -> int:
        return collector.collect()

    def close(self) -> None:
        pass


class FixtureCheck(Own):
    """Notes what is made in each `with check.recording():`. `judge` says what is left of it."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self._made, self._excluded = ExcludedObjects(), ExcludedObjects()
        self._state = FixtureState()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # Garbage is cheap to free now, and costs a full collection later.
            stack.callback(self._made.start(frees_garbage=True))
            imports.listen(self._excluded.on_import)
            stack.callback(imports.stop_listening, self._excluded.on_import)
            with self._state.recording():
                yield

    def paused(self) -> Callable[[], object]:
        """Count nothing that is made until the returned function is called."""
        return self._excluded.start()

    def judge(self, options: Options, exemptions: Exemptions) -> ReportData:
        try:
            if reason := self._made.unmeasured or self._excluded.unmeasured:
                raise collector.UnmeasurableError(reason)
            mark = _Made(self._made.objects)
            holder_search = HolderSearch(mark, exemptions, options, self._excluded.objects, [])
            verdict = Survivors(mark, holder_search, {}, warmed=False).verdict()
        except Exception as error:
            return unmeasured(self.subject, options, reason_for(error))
        changes = [change for change in self._state.findings() if not options.ignores_finding(change)]
        return ReportData(
            self.subject, (*verdict.findings, *changes), verdict.excused, fail_on=options.fail_on
        )
