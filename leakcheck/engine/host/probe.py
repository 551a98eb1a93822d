"""The check that the process's heap does not grow."""

from dataclasses import replace

from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host import readings
from leakcheck.engine.host.readings import Readings
from leakcheck.engine.host.steady import FEWEST_RUNS, MOST_RUNS
from leakcheck.engine.host.unseen import UnseenGrowth
from leakcheck.engine.host.verdict import HostVerdict
from leakcheck.engine.options import Options
from leakcheck.engine.probe import Probe
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.meters.hooks import HooksUnavailable, Recording, paused
from leakcheck.reports.model import ReportData
from leakcheck.tf import library_folders
from leakcheck.tf.memory import is_running

_SPARE_OBJECTS = 2**12  # bytes of freed objects that CPython reuses without asking its allocator


class HostProbe(Probe):
    """What the checks of a function and of a block share: the recording of every block."""

    claims_bytes = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._recording: Recording | None = None
        self._why_no_hooks = ""

    def _record(self) -> None:
        try:
            self._recording = self._recording or Recording(library_folders=library_folders())
        except HooksUnavailable as reason:
            self._why_no_hooks = str(reason)

    def close(self) -> None:
        if self._recording is not None:
            self._recording.close()


class HostGrowthProbe(HostProbe):
    """Fails a test that leaves more on the heap in every run.

    The hooks' own totals clear most tests. From the first run that they do not, each gets a careful reading.
    """

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._runs = 0
        self._levels: dict[int, int] = {}
        self._readings: Readings | None = None
        self._unseen = UnseenGrowth()

    def start(self, *, is_warm_up: bool) -> None:
        super().start(is_warm_up=is_warm_up)
        self._runs += 1
        # The last warm-up shows what later runs replace. But recording TensorFlow's start takes seconds.
        if not is_warm_up or (self._runs == self.options.warmup and is_running()):
            self._record()
        if not is_warm_up and self._readings is None and self._is_careful_throughout():
            self._read(KnownQuery().add_known_holders(whole_heap=True))

    def _is_careful_throughout(self) -> bool:
        return self._recording is None or self.options.host_tolerance < _SPARE_OBJECTS

    def _read(self, query: KnownQuery) -> None:
        with paused():
            readings.settle()
            self._readings = self._readings or Readings(self.options, self._recording)
            self._readings.take(query)

    def finish(self, survivors: Survivors) -> ReportData | None:
        repeats = self._runs - self.options.warmup
        if repeats < 0:
            return None
        with paused():
            survivors.collect()
            self._record()
            if self._readings or self._is_careful_throughout() or (self._has_gained() and repeats):
                self._read(survivors.holder_search.query())
            if self._recording is not None:
                self._unseen.note(self._recording.live_bytes())
            self.wants_another_run = repeats < self.options.repeat
            if self.wants_another_run:
                return None
            report = None if self._readings is None else self._judge(self._readings, survivors)
        if self.wants_another_run or (report is not None and report.failures):
            return report
        self.wants_another_run = self._unseen.needs_another_run
        if self.wants_another_run:
            return report
        report = self._unseen.added_to(report)
        return report and report.accepting(self.options.ignores_finding, "ignore")

    def _has_gained(self) -> bool:
        assert self._recording is not None
        readings.clear_interpreter_caches()
        before, self._levels = self._levels, self._recording.levels()
        gain = sum(max(nbytes - before.get(site, 0), 0) for site, nbytes in self._levels.items())
        return gain > self.options.host_tolerance

    def _judge(self, taken: Readings, survivors: Survivors) -> ReportData | None:
        changes, tolerance = taken.changes, self.options.host_tolerance

        def verdict(some: list[readings.Change]) -> HostVerdict:
            return HostVerdict(taken, some, self.options, self._why_no_hooks)

        whole = verdict(changes)
        is_decided = len(changes) >= FEWEST_RUNS and (
            whole.growth > tolerance
            or all(verdict([each]).growth <= tolerance for each in changes[-FEWEST_RUNS:])
        )
        self.wants_another_run = bool(whole.doubt or not is_decided) and len(changes) < MOST_RUNS
        return (
            None
            if self.wants_another_run
            else _without_tensor_findings(whole.report(), survivors, self.options)
        )


def _without_tensor_findings(report: ReportData, survivors: Survivors, options: Options) -> ReportData:
    """A holder that the check of tensors reports too is reported once."""
    known = {finding.fingerprint for finding in survivors.verdict().findings} if options.tensors else set()
    return replace(
        report, findings=tuple(f for f in report.findings if known.isdisjoint((f.fingerprint, *f.aliases)))
    )
