"""Checks something that lives across many tests, such as a module's fixture, by what it made."""

import contextlib
from collections.abc import Callable, Iterator

from leakcheck.engine.check.excluded import ExcludedObjects
from leakcheck.engine.check.one_run import state_findings
from leakcheck.engine.errors import reason_for, unmeasured
from leakcheck.engine.options import Options
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.engine.tensors.holder_search import HolderSearch
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap import collector, imports, safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.marks import Mark, open_mark
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.model import ReportData
from leakcheck.tf import state, tracked_types


class _Made(Mark):
    """A mark whose new objects are a given set, long since old to the collector."""

    watermark = None

    def __init__(self, objects: WeakObjects) -> None:
        self._objects = objects

    def new_objects(self, types: tuple[type, ...]) -> Objects:
        return Objects(item for item in self._objects.alive() if safe_read.is_a(item, types))

    def collect_new(self) -> int:
        return collector.collect()

    def close(self) -> None:
        pass


class FixtureCheck(Own):
    """Notes, weakly, what is made in each `with lifetime.acting():`. `judge` says what is left of it."""

    def __init__(self, subject: str) -> None:
        self.subject = subject
        self._made = WeakObjects()
        self._excluded = ExcludedObjects()
        self._first_state = self._state = state.current_state()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        before, excluded = state.current_state(), self._excluded
        with contextlib.ExitStack() as stack:
            try:
                mark = stack.enter_context(contextlib.closing(open_mark(tracked_types.kinds().watched)))
                stack.callback(self._note, mark)
            except collector.UnmeasurableError as error:
                excluded.unmeasured = str(error)
            imports.listen(excluded.on_import)
            stack.callback(imports.stop_listening, excluded.on_import)
            try:
                yield
            finally:
                self._state = state.rebased(self._state, before, state.current_state())

    def paused(self) -> Callable[[], object]:
        """Count nothing that is made until the returned function is called."""
        return self._excluded.start()

    def _note(self, mark: Mark) -> None:
        try:
            types = (*tracked_types.kinds().memory, *tracked_types.kinds().composites)
            if mark.new_objects(types):  # garbage is cheap to free now, and costs a full collection later
                tracked_types.clear_caches()
                mark.collect_new()
            self._made.update(item for item in mark.new_objects(types) if item not in self._excluded.objects)
        except collector.UnmeasurableError as error:
            self._excluded.unmeasured = str(error)

    def judge(self, options: Options, exemptions: Exemptions) -> ReportData:
        try:
            if self._excluded.unmeasured:
                raise collector.UnmeasurableError(self._excluded.unmeasured)
            mark = _Made(self._made)
            verdict = Survivors(
                mark, HolderSearch(mark, exemptions, options, WeakObjects(), []), {}, warmed=False
            ).verdict()
        except Exception as error:
            return unmeasured(self.subject, options, reason_for(error))
        changes = [
            change
            for change in state_findings(
                self._first_state, self._state._replace(device=self._first_state.device)
            )
            if not options.ignores(change.fingerprint, change.holder)
        ]
        return ReportData(
            self.subject, (*verdict.findings, *changes), verdict.excused, fail_on=options.fail_on
        )
