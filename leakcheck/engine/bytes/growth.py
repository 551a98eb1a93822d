"""The check that allocators do not grow."""

import contextlib
from dataclasses import replace

from leakcheck.engine.bytes import blame
from leakcheck.engine.bytes.blame import Blame, EarlierRuns
from leakcheck.engine.bytes.ledger import Ledger
from leakcheck.engine.bytes.reruns import MAX_RUNS, QUIET_RUNS, QUIET_RUNS_AFTER_A_RISE, Ruling, judge_reruns
from leakcheck.engine.bytes.settle import RunGrowth
from leakcheck.engine.options import Options
from leakcheck.engine.probe import Probe, not_measured
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.heap.weakset import WeakObjects
from leakcheck.meters.reading import BufferKey
from leakcheck.reports.model import DeviceUsage, ReportData, Unmeasured
from leakcheck.tf.memory.movements import MovementWatch

_RESTLESS = (
    "Another thread kept allocating after the test had ended, so any growth may come from that thread. "
    "Stop or join such threads before the check ends."
)
_UNDECIDED = (
    f"TensorFlow rounds allocations up, and over {MAX_RUNS} runs its count for {{}} varied too much to show "
    "whether memory grows. The exact reader does not round: `python -m leakcheck doctor` says why it is off."
)
_FIRST_CONSTANTS = 4096  # bytes; a first run leaves about so much in the scalars and shapes of new kernels


class GrowthProbe(Probe):
    """Fails a test that leaves more bytes on a device. Each run is measured from the end of the last."""

    claims_bytes = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._watch: MovementWatch | None = None
        self._runs = 0
        self._quiet_runs = 0
        """How many runs in a row have shown no failing growth."""
        self._quiet_runs_needed = QUIET_RUNS
        self._excused: set[BufferKey] = set()
        self._exempt = WeakObjects()
        self._views: set[int] | None = None
        self._native: dict[str, list[int]] = {}
        """The change in each judged run, for the devices whose figure counts whole chunks."""

    def start(self, *, is_warm_up: bool) -> None:
        self.is_warm_up, self.wants_another_run = is_warm_up, False
        self._runs += 1
        self._rates: dict[str, int] = {}
        self._has_unknown_views = False
        self._watch = self._watch or MovementWatch(self.options.devices or (), eager=not is_warm_up)
        self._watch.start()

    def cancel(self) -> None:
        if self._watch is not None:
            self._watch.cancel()

    def paused(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._watch is None else self._watch.paused()

    def finish(self, survivors: Survivors) -> ReportData:
        watch = self._watch
        assert watch is not None
        run = RunGrowth(watch, survivors, self.options.tolerance, self._excused, self._exempt)
        run.settle_briefly()
        if self.is_warm_up:
            report = self._warm_up(run)
        elif self._runs == 1:
            report = self._explain(run) if _has_moved(run) else ReportData("")
            self.wants_another_run = bool(report.unmeasured) and not _fails(report)
        else:
            report = self._judge_among_runs(run)
        if (watch.gaps and not watch.meters) or self._runs >= self.options.warmup + 2 * MAX_RUNS:
            self.wants_another_run = False
        self._excused |= run.exempt_keys()
        self._exempt = run.exempt
        watch.leave_for_the_next_check()
        gaps = tuple(Unmeasured("", reason) for reason in watch.gaps)
        usage = tuple(self._usage(ledger, report) for ledger in run.less_exempt().values())
        return replace(report, unmeasured=gaps + report.unmeasured, devices=usage)

    def _usage(self, ledger: Ledger, report: ReportData) -> DeviceUsage:
        found = (finding for finding in report.findings if finding.kind == "growth")
        failing = sum(dict(finding.devices).get(ledger.device, 0) for finding in found)
        growth = max(ledger.growth, failing) if failing else ledger.growth
        return DeviceUsage(ledger.device, "exact" if ledger.movement.change.exact else "public", growth)

    def _count(self, run: RunGrowth, *, is_quiet: bool) -> None:
        ledgers = run.less_exempt().values()
        self.was_quiet = is_quiet
        if self._runs == 1 and any(ledger.growth < 0 for ledger in ledgers):
            is_quiet = False  # older bytes went, and may have hidden a leak
        self._quiet_runs = self._quiet_runs + 1 if is_quiet else 0
        self.wants_another_run |= self._quiet_runs < self._quiet_runs_needed

    def _warm_up(self, run: RunGrowth) -> ReportData:
        ledgers, tolerance = run.less_exempt().values(), self.options.tolerance
        if any(ledger.native > max(tolerance, _FIRST_CONSTANTS) for ledger in ledgers):
            self._quiet_runs_needed = QUIET_RUNS_AFTER_A_RISE
        self._count(run, is_quiet=all(ledger.growth <= tolerance for ledger in ledgers))
        return ReportData("")

    def _judge_among_runs(self, run: RunGrowth) -> ReportData:
        tolerance = self.options.tolerance
        rounded = [device for device, ledger in run.ledgers().items() if ledger.movement.rounds]
        if any(_native_change(run.less_exempt()[device]) > tolerance for device in rounded):
            if not run.wait_patiently():
                return not_measured(_RESTLESS)
            run.collect_all()
        undecided = []
        for device in rounded:
            changes = self._native.setdefault(device, [])
            changes.append(_native_change(run.less_exempt()[device]))
            verdict, rate = judge_reruns(changes, tolerance)
            self._rates[device] = rate if verdict is Ruling.GROWTH else 0
            self.wants_another_run |= verdict is Ruling.RUN_AGAIN
            undecided += [_UNDECIDED.format(device)] * (verdict is Ruling.UNDECIDED)
        has_grown = any(self._confirmed(ledger).growth > tolerance for ledger in run.less_exempt().values())
        report = self._explain(run) if has_grown else ReportData("")
        if _fails(report):
            self.wants_another_run = self._needs_views(report)
        elif report.unmeasured or undecided:
            self.wants_another_run = False
        else:
            self._count(run, is_quiet=True)
        return replace(report, unmeasured=report.unmeasured + not_measured(*undecided).unmeasured)

    def _needs_views(self, report: ReportData) -> bool:
        """The public reader needs one more run to show which views are new."""
        return self._has_unknown_views and any(not finding.chain for finding in report.findings)

    def _confirmed(self, ledger: Ledger) -> Ledger:
        """Where the count is rounded to chunks, replace this run's change with the growth per run over all runs."""
        if (rate := self._rates.get(ledger.device)) is not None:
            change = _native_change(ledger)
            ledger.native += (rate or min(change, 0)) - change
        return ledger

    def _explanation(self, run: RunGrowth) -> Blame:
        ledgers = run.ledgers()
        for device, ledger in run.less_exempt().items():
            ledgers[device].native = self._confirmed(ledger).native
        earlier = EarlierRuns(self._runs == 1, run.exempt_piles_up, self._views)
        found = Blame(run, self.options, ledgers, earlier)
        for step in blame.STEPS:
            step(found)
        return found

    def _explain(self, run: RunGrowth) -> ReportData:
        run.after(run.survivors.verdict)
        run.exempt = run.survivors.verdict().exempt
        found = self._explanation(run)
        if found.exceeding():
            if not run.wait_patiently():
                return not_measured(_RESTLESS)
            run.collect_all()
            found = self._explanation(run)
        for step in blame.LAST_STEPS:
            step(found)
        self._has_unknown_views = bool(self._rates and found.views_seen) and self._views is None
        self._views = found.views_seen or self._views
        self._excused |= found.excused
        findings, ignored = found.findings()
        return replace(not_measured(*found.doubts), findings=tuple(findings), excused=tuple(ignored))


def _has_moved(run: RunGrowth) -> bool:
    return run.grown() or any(
        not ledger.is_balanced or ledger.movement.dip or ledger.movement.lost_a_resource
        for ledger in run.ledgers().values()
    )


def _native_change(ledger: Ledger) -> int:
    """A buffer that went from a Python object to native code is no growth."""
    return ledger.native + min(0, ledger.unclaimed - ledger.credit)


def _fails(report: ReportData) -> bool:
    return any(finding.kind in ("growth", "leak") for finding in report.findings)
