"""One check around one run of a test."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, Protocol

from leakcheck.engine.check.excluded import ExcludedObjects
from leakcheck.engine.errors import reason_for, unmeasured
from leakcheck.engine.options import Options
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.engine.tensors.holder_search import HolderSearch
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.engine.tensors.verdict import CLEAN, TensorVerdict
from leakcheck.heap import imports
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.collector import UnmeasurableError, instances
from leakcheck.heap.marks import Mark, open_mark
from leakcheck.reports.model import Chain, Finding, Link, ReportData, Unmeasured, fingerprint_of
from leakcheck.tf import graphs, presence, private, sites, state, tracked_types
from leakcheck.unpatched import thread_id


class Probe(Protocol):
    """Measures bytes. It takes its baseline when it is made."""

    wants_another_run: bool
    was_quiet: bool

    def finish(self, survivors: Survivors) -> ReportData: ...
    def cancel(self) -> None: ...
    def paused(self) -> contextlib.AbstractContextManager[Any]: ...


_open: list["Check"] = []


def _flow() -> tuple[int, int]:
    """Return the present thread and asyncio task."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    return thread_id(), id(asyncio.current_task(loop)) if asyncio and loop else 0


class Check(Own):
    """After `open`, end it with `close` for a verdict, or with `cancel` if the test failed.

    Ctrl-C can land between any two calls. So `cancel` undoes whatever has been done, at any point and any number of
    times, and nothing is done before the owner has the check in hand.
    """

    def __init__(
        self,
        subject: str,
        options: Options,
        *,
        warmed: bool = False,
        encloses: bool = False,
    ) -> None:
        """A check that `encloses` a whole test leaves to the checks inside it what they have judged."""
        private.require_installed()
        self.subject = subject
        self.options = options
        self.probes: list[Probe] = []
        self.excluded = ExcludedObjects()
        self.wants_another_run = False
        """After `close`: whether a probe needs another run to be sure."""
        self.was_quiet = False
        """After `close`: whether bytes were measured, and this run left none."""
        self.warmed = warmed
        """Whether the test has run before, so that nothing may be built for the first time."""
        self._encloses = encloses
        self._mark: Mark | None = None
        self._graph: graphs.FreshGraph | None = None
        self._open_graphs: list[Any] = []
        self._unmeasured = ""
        self._recording = self._overlapped = self._shares_thread = False
        self._flow = _flow()

    def open(self, history: list[Any]) -> None:
        """Start measuring. `history` is where probes keep what one run of a test tells the next."""
        try:
            self._begin(history)
        except UnmeasurableError as error:
            self._unmeasured = str(error)
        except BaseException:
            self.cancel()
            raise

    def _begin(self, history: list[Any]) -> None:
        options = self.options
        if sys.is_finalizing():
            raise UnmeasurableError("the interpreter is shutting down")
        for other in _open:
            self._note_overlap(other)
        _open.append(self)
        if options.creation_sites:
            sites.start()
            self._recording = True
        if options.devices is not None:
            from leakcheck.engine.bytes.growth import GrowthProbe

            self.probes.append(GrowthProbe(options, history))
        if options.peak_limit is not None:
            from leakcheck.engine.bytes.peak import PeakProbe

            self.probes.append(PeakProbe(options, history))
        self._state, self._device = state.current_state(), state.device_scope()
        self._mark = open_mark(tracked_types.kinds().watched)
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
            self._graph = graphs.FreshGraph()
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
            if bytes_only or self._mark is None:
                yield
                return
            before, device = state.current_state(), state.device_scope()
            stack.callback(self.excluded.start())
            try:
                yield
            finally:
                self._state = state.rebased(self._state, before, state.current_state())
                if state.device_scope() is not device:
                    self._device = state.device_scope()

    def close(self, exemptions: Exemptions) -> ReportData | None:
        """Return the verdict, or None if there is nothing to say: it is clean, or the test failed in a subtest."""
        try:
            self.restore_graph()
            imports.stop_listening(self.excluded.on_import)
            if self._mark is None or self._unmeasured or self.excluded.unmeasured:
                raise UnmeasurableError(self._unmeasured or self.excluded.unmeasured)
            changes = self._changes()
            has_news = changes or self.probes or self.excluded.by_import or presence.unseen()
            if not (has_news or self._mark.new_objects(tracked_types.suspects())):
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
        measured = []
        while self.probes:
            measured.append(self.probes[-1].finish(survivors))
            self.was_quiet |= self.probes[-1].was_quiet
            self.wants_another_run |= self.probes.pop().wants_another_run
        verdict = survivors.verdict() if options.tensors else CLEAN
        self._hand_over(verdict)
        unseen = presence.unseen()
        if not (verdict.findings or verdict.excused or changes or measured or unseen):
            return None

        # A probe repeats the findings that explain its bytes.
        findings = list(dict.fromkeys([*verdict.findings, *(f for part in measured for f in part.findings)]))
        excused = list(dict.fromkeys([*verdict.excused, *(f for part in measured for f in part.excused)]))
        reasons = [unseen] * bool(unseen) + [entry.reason for part in measured for entry in part.unmeasured]
        for change in changes:
            (excused if options.ignores(change.fingerprint, change.holder) else findings).append(change)
        if self._overlapped and (doubtful := [f for f in findings if f.kind in ("leak", "growth", "peak")]):
            findings = [finding for finding in findings if finding not in doubtful]
            reasons.append(
                "another check was open in another thread or task, so what "
                f"{doubtful[0].holder} holds may be that one's; run them one after the other"
            )
        return ReportData(
            self.subject,
            tuple(findings),
            tuple(excused),
            tuple(Unmeasured(self.subject, reason) for reason in reasons),
            tuple(usage for part in measured for usage in part.devices),
            fail_on=options.fail_on,
        )

    def _hand_over(self, verdict: TensorVerdict) -> None:
        for outer in _open:
            if outer._encloses and outer is not self and verdict.judged:
                outer.excluded.objects.update(verdict.judged.alive())

    def _changes(self) -> list[Finding]:
        """Return the process-wide state that was left changed, and put the device back."""
        after = state.current_state()
        if after == self._state or self._shares_thread:
            return []
        before, self._state = self._state, after._replace(device=self._state.device)
        if after.device != before.device:
            state.restore_device(self._device, instances((private.need("DeviceScope"),)))
        return state_findings(before, after)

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
            sites.stop()
        self._open_graphs = []
        while self.probes:
            self.probes.pop().cancel()


def state_findings(before: state.State, after: state.State) -> list[Finding]:
    return [
        Finding("state", name, fingerprint_of(name), Chain((Link(name, ""),)), hint=f"{happened} {way_out}")
        for name, happened, way_out in state.changes(before, after)
    ]


def enclosing_checks() -> list[Check]:
    """Return the open checks that are around a whole test."""
    return [check for check in _open if check._encloses]
