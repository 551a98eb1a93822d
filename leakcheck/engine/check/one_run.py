"""One check around one run of a test."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from leakcheck.engine.check.excluded import ExcludedObjects
from leakcheck.engine.check.probes import probes_for
from leakcheck.engine.errors import reason_for, unmeasured
from leakcheck.engine.options import Options
from leakcheck.engine.probe import Probe
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.engine.tensors.holder_search import HolderSearch
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.engine.tensors.verdict import TensorVerdict
from leakcheck.heap import imports
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.collector import UnmeasurableError
from leakcheck.heap.marks import Mark, open_mark
from leakcheck.reports.model import Finding, ReportData, Unmeasured
from leakcheck.reports.render.text import ranked
from leakcheck.tf import (
    FreshGraph,
    StateWatch,
    require_installed,
    start_sites,
    stop_sites,
    suspects,
    unseen_framework,
    watched_types,
)
from leakcheck.unpatched import thread_id

_open: list["Check"] = []


def _flow() -> tuple[int, int]:
    """Return the present thread and asyncio task."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    return thread_id(), id(asyncio.current_task(loop)) if asyncio and loop else 0


class Check(Own):
    """Watches one run of a test. After `open`, end it with `close` for a verdict, or with `cancel`.

    Ctrl-C can land between any two calls. So `cancel` undoes whatever has been done, at any point and any number of
    times, and nothing is done before the owner has the check in hand.
    """

    def __init__(
        self,
        subject: str,
        options: Options,
        probes: list[Probe] | None = None,
        *,
        warmed: bool = False,
        encloses: bool = False,
    ) -> None:
        """A check that `encloses` a whole test leaves to the checks inside it what they have judged."""
        require_installed()
        self.subject = subject
        self.options = options
        self.probes = probes_for(options) if probes is None else probes
        self.excluded = ExcludedObjects()
        self.warmed = warmed
        """Whether the test has run before, so that nothing may be built for the first time."""
        self._encloses = encloses
        self._mark: Mark | None = None
        self._graph: FreshGraph | None = None
        self._open_graphs: list[Any] = []
        self._unmeasured = ""
        self._recording = self._overlapped = self._shares_thread = False
        self._flow = _flow()

    def open(self, *, is_warm_up: bool = False) -> None:
        try:
            self._begin(is_warm_up)
        except UnmeasurableError as error:
            self._unmeasured = str(error)
        except BaseException:
            self.cancel()
            raise

    def _begin(self, is_warm_up: bool) -> None:
        if sys.is_finalizing():
            raise UnmeasurableError("the interpreter is shutting down")
        for other in _open:
            self._note_overlap(other)
        _open.append(self)
        if self.options.creation_sites:
            start_sites()
            self._recording = True
        for probe in self.probes:
            probe.start(is_warm_up=is_warm_up)
        self._state = StateWatch()
        self._mark = open_mark(watched_types)
        imports.listen(self.excluded.on_import)

    def _note_overlap(self, other: "Check") -> None:
        (thread, task), (other_thread, other_task) = self._flow, other._flow
        if not other._encloses and (thread != other_thread or (task and other_task and task != other_task)):
            self._overlapped = other._overlapped = True
            if thread == other_thread:  # tasks share the default graph and the device
                self._shares_thread = other._shares_thread = True

    def swap_graph(self) -> None:
        """Give the test a fresh default graph, until `restore_graph` or the end of the check."""
        try:
            self._graph = FreshGraph()
            self._graph.swap(self.options.fresh_graph and not self._shares_thread)
            self._open_graphs += self._graph.callers
        except UnmeasurableError as error:
            self._unmeasured = str(error)

    def restore_graph(self) -> None:
        if self._graph is not None:
            # Whoever remembered the default graph has ours, and without us would have had an old one.
            if (empty := self._graph.restore()) is not None:
                self.excluded.objects.update([empty])
            self._graph = None

    @contextlib.contextmanager
    def paused(self, *, bytes_only: bool = False) -> Iterator[None]:
        """Charge nothing that happens inside to the test."""
        with contextlib.ExitStack() as stack:
            for probe in self.probes:
                stack.enter_context(probe.paused())
            if not bytes_only and self._mark is not None:
                stack.callback(self.excluded.start())
                stack.enter_context(self._state.paused())
            yield

    def close(self, exemptions: Exemptions) -> ReportData | None:
        """Return the verdict, or None if there is nothing to say: it is clean, or the test failed in a subtest."""
        try:
            self.restore_graph()
            imports.stop_listening(self.excluded.on_import)
            if self._mark is None or self._unmeasured or self.excluded.unmeasured:
                raise UnmeasurableError(self._unmeasured or self.excluded.unmeasured)
            changes = self._changes()
            has_news = bool(changes or self.excluded.by_import or unseen_framework())
            for probe in self.probes:
                has_news = has_news or not probe.needs_survivors
            if not (has_news or self._mark.new_objects(suspects())):
                return None
            return None if exemptions.has_failed() else self._judge(self._mark, exemptions, changes)
        except Exception as error:  # a fault of ours must not pass for the test's, nor for a verdict
            return unmeasured(self.subject, self.options, reason_for(error))
        finally:
            self._end()

    def _judge(self, mark: Mark, exemptions: Exemptions, changes: list[Finding]) -> ReportData | None:
        options = self.options
        holder_search = HolderSearch(mark, exemptions, options, self.excluded.objects, self._open_graphs)
        survivors = Survivors(mark, holder_search, self.excluded.by_import, warmed=self.warmed)
        parts: list[ReportData] = []
        for probe in reversed(self.probes):  # a comprehension's list would look as if native code held it
            if (part := probe.finish(survivors)) is not None:
                parts.insert(0, part)
        if any(probe.needs_survivors and not probe.is_warm_up for probe in self.probes):
            self._hand_over(survivors.verdict())
        reasons = [unseen] if (unseen := unseen_framework()) else []
        if not (parts or changes or reasons):
            return None

        parts.append(ReportData("", tuple(changes)).accepting(options.ignores_finding, "ignore"))
        # A probe of bytes repeats the findings that explain them.
        findings = list(dict.fromkeys(finding for part in parts for finding in part.findings))
        excused = dict.fromkeys(finding for part in parts for finding in part.excused)
        reasons += [entry.reason for part in parts for entry in part.unmeasured]
        if self._overlapped and (doubtful := [f for f in findings if f.kind in ("leak", "growth", "peak")]):
            findings = [finding for finding in findings if finding not in doubtful]
            reasons.append(
                "another check was open in another thread or task, so what "
                f"{doubtful[0].holder} holds may be that one's; run them one after the other"
            )
        return ReportData(
            self.subject,
            tuple(ranked(tuple(findings))),
            tuple(excused),
            tuple(Unmeasured(self.subject, reason) for reason in reasons),
            tuple(usage for part in parts for usage in part.devices),
            fail_on=options.fail_on,
            notes=tuple(note for part in parts for note in part.notes),
        )

    def _hand_over(self, verdict: TensorVerdict) -> None:
        for outer in _open:
            if outer._encloses and outer is not self and verdict.judged:
                outer.excluded.objects.update(verdict.judged.alive())

    def _changes(self) -> list[Finding]:
        """Return the process-wide state that was left changed, and put the device back."""
        return [] if self._shares_thread else self._state.findings()

    def cancel(self) -> None:
        """End the check with no verdict."""
        try:
            self.restore_graph()
            if self._mark is not None:
                with contextlib.suppress(UnmeasurableError):
                    self._changes()
        finally:
            self._end()

    def _end(self) -> None:
        imports.stop_listening(self.excluded.on_import)
        if self in _open:
            _open.remove(self)
        if self._mark is not None:
            self._mark.close()
            self._mark = None
        if self._recording:
            self._recording = False
            stop_sites()
        self._open_graphs = []
        for probe in self.probes:
            probe.cancel()


def enclosing_checks() -> list[Check]:
    """Return the open checks that are around a whole test."""
    return [check for check in _open if check._encloses]
