"""Follows a long run by samples that thin out, so that their cost falls to nothing beside the run's."""

import sys
from dataclasses import replace

from leakcheck.engine.errors import reason_for
from leakcheck.engine.holders.snapshot import Holder, Holding, Snapshot
from leakcheck.engine.host.readings import settle
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.history import History, HolderHistory, Moment
from leakcheck.engine.sampling.host_history import HeldBytes, HostHistory
from leakcheck.engine.sampling.host_verdict import STILL_RISING, HostRunVerdict
from leakcheck.engine.sampling.phases import Phases
from leakcheck.engine.sampling.renaming import Members, renamed
from leakcheck.engine.sampling.schedule import Pace, Schedule
from leakcheck.engine.sampling.totals import MemoryTotals
from leakcheck.engine.sampling.trend import MIN_SAMPLES
from leakcheck.engine.sampling.verdict import LongRunVerdict
from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.weakset import WeakObjects
from leakcheck.meters.hooks import paused
from leakcheck.meters.process import available_memory, process_memory
from leakcheck.reports.model import Axis, ReportData, Unmeasured
from leakcheck.reports.render.numbers import format_count
from leakcheck.tf import clear_caches, is_imported, op_count, tracked, unseen_framework
from leakcheck.unpatched import time

_MOVED, _BUSY_SECONDS = 2**16, 0.003  # in one tick; a server that only polls for requests stays below both


class Sampler(Own):
    """Takes the samples of one long run, and judges them.

    It holds the program's objects weakly, and an error of its own never reaches the program.
    """

    def __init__(self, axis: Axis, pace: Pace, options: Options) -> None:
        self._axis, self._pace, self._options = axis, pace, options
        self.sample_count = self.object_count = 0
        self._history = History()
        self._totals = MemoryTotals(options.devices)
        self.schedule = Schedule(pace)
        self._seen = WeakObjects()
        self._searched = WeakObjects()
        """What the last search of the whole heap looked for."""
        self._searched_ops = 0
        self._in_libraries: dict[Holder, Holding] = {}
        self._library_rises = 0
        self._members: Members = {}
        self._failure = ""
        self._host = HostHistory(options, is_exact=pace.settles)
        self._phases = Phases()
        self._peak = self._level = 0
        self._busy_seconds, self._started = 0.0, time.perf_counter()

    def close(self) -> None:
        """Take the allocator hooks out. The samples so far can still be judged."""
        self._host.close()

    def read_level(self, ticks: int) -> bool:
        """Note the peak. Return whether other threads have computed, or memory has moved, in the last `ticks`."""
        self._start_afresh_with_tensorflow()
        level, busy = process_memory(), time.process_time() - time.thread_time()
        is_active = abs(level - self._level) >= _MOVED or busy - self._busy_seconds >= _BUSY_SECONDS * ticks
        self._peak, self._level, self._busy_seconds = max(self._peak, level), level, busy
        return is_active

    def sample(self, moment: Moment) -> None:
        try:
            if is_imported():
                self._take(moment, Objects(), is_last=False)
            elif "tensorflow" not in sys.modules:
                self._take_without_tensorflow(moment)
        except Exception as error:  # as when another thread changes a dict whose keys are being named
            self._failure = reason_for(error)
            self.schedule.sample_cost.note(moment.clock, 0.1)

    def _take_without_tensorflow(self, moment: Moment) -> None:
        """A worker that loads data with NumPy can leak as well as any."""
        with paused():
            started = time.thread_time()
            self._phases.note(moment)
            self._host.add(moment, has_new_tensors=False, is_last=False)
            self.schedule.sample_cost.note(moment.clock, time.thread_time() - started)

    def _start_afresh_with_tensorflow(self) -> None:
        """What TensorFlow's import takes is no part of the run."""
        if not self.sample_count and self._host.resident.values and "tensorflow" in sys.modules:
            self._host.close()
            self._host, self.schedule = (
                HostHistory(self._options, is_exact=self._pace.settles),
                Schedule(self._pace),
            )

    def _take(self, moment: Moment, ended_frames: Objects, *, is_last: bool) -> Snapshot:
        with paused():
            self._start_afresh_with_tensorflow()
            before = process_memory()
            snapshot = self._take_unrecorded(moment, ended_frames, is_last=is_last)
            self._host.own += 0 if is_last else max(process_memory() - before, 0)
            return snapshot

    def _take_unrecorded(self, moment: Moment, ended_frames: Objects, *, is_last: bool) -> Snapshot:
        if self._pace.settles:
            settle()
        levels = self._totals.read(settle=self._pace.settles)
        started = time.thread_time()
        self._phases.note(moment)
        counts = self._history.objects.values
        self._host.add(moment, has_new_tensors=counts[-1:] > [max(counts[:-1], default=0)], is_last=is_last)
        types = tracked().sampled
        everything = collector.instances(types + tracked().composites)
        objects = Objects(item for item in everything if issubclass(type(item), types))
        snapshot = Snapshot(self._options, objects, ended_frames, self._host.growing)
        ops = sum(map(op_count, snapshot.rest))
        unknown = Objects(item for item in snapshot.rest if item not in self._searched)
        is_unchanged = not unknown and ops == self._searched_ops
        if self._pace.settles or 0 < self._library_rises <= MIN_SAMPLES:  # enough to judge a rise
            is_wanted = not is_unchanged
        else:  # most garbage does not last from one sample to the next, and growth does
            has_lasted = ops != self._searched_ops or any(item in self._seen for item in unknown)
            is_wanted = has_lasted and self.schedule.is_full_search_due(moment.clock)
        is_full_search, whole_seconds = is_last or not self.sample_count or is_wanted, 0.0
        if is_full_search:
            whole_started = time.thread_time()
            snapshot.search_whole_heap()
            self.schedule.full_search_cost.note(
                moment.clock, whole_seconds := time.thread_time() - whole_started
            )
        holdings = snapshot.holdings(self._seen)
        if is_full_search:
            far = {holder: holding for holder, holding in holdings.items() if not holding.in_user_code}
            self._library_rises = self._library_rises + 1 if _size(far) > _size(self._in_libraries) else 0
            self._in_libraries, self._searched, self._searched_ops = far, WeakObjects(snapshot.rest), ops
        elif is_unchanged:
            holdings = {**self._in_libraries, **holdings}
        self._follow_renamed(snapshot, holdings)
        self._history.add(
            moment, holdings, levels, is_full_search=is_full_search or is_unchanged, is_last=is_last
        )
        counts = self._history.objects.values
        watched: list[HolderHistory | HeldBytes] = [
            p for p in self._history.holders.values() if p.holding.in_user_code
        ]
        watched += (held for held in self._host.holders.values() if held.in_user_code)
        self.schedule.adapt(
            len(counts), counts[-1], has_begun_to_rise=any(p.has_begun_to_rise() for p in watched)
        )
        self.sample_count, self.object_count = len(counts), counts[-1]
        self._seen = WeakObjects(everything)
        self.schedule.sample_cost.note(moment.clock, time.thread_time() - started - whole_seconds)
        return snapshot

    def _follow_renamed(self, snapshot: Snapshot, holdings: dict[Holder, Holding]) -> None:
        members = {holder: ids for holder, ids in snapshot.members.items() if holdings[holder].in_user_code}
        if self._members.keys() - members.keys() and members.keys() - self._members.keys():
            for old, new in renamed(self._members, members, set(map(id, self._seen.alive()))):
                self._history.rename(old, new)
        self._members = members

    def report(
        self,
        subject: str,
        moment: Moment,
        *,
        lists_all: bool,
        advice: str,
        ended_frames: Objects | None = None,
    ) -> ReportData:
        """Take a sample and judge the run so far. `advice` says how to get more samples."""
        return self._judge(subject, moment, lists_all, advice, ended_frames or Objects())

    def interim(self, subject: str, moment: Moment) -> ReportData:
        """Judge the samples so far, and take none."""
        return self._judge(subject, moment, False, "It has not run for long enough.", None)

    def _judge(
        self, subject: str, moment: Moment, is_over: bool, advice: str, ended_frames: Objects | None
    ) -> ReportData:
        report = ReportData(subject, fail_on=self._options.fail_on, checked=0)
        if not is_imported() or (ended_frames is None and not self.sample_count):
            reason = advice if is_imported() else unseen_framework() or "It never imported TensorFlow."
            report = replace(report, unmeasured=(Unmeasured(subject, reason),))
            is_judged = not is_imported() and len(self._host.resident.values) >= MIN_SAMPLES
            return self._with_host_alone(report, moment, is_over) if is_judged else report
        try:
            if is_over:  # what these caches hold is nothing to the program now
                clear_caches()
            snapshot = None if ended_frames is None else self._take(moment, ended_frames, is_last=True)
            for past in self._history.holders.values() if is_over else ():
                past.end_with_program(moment)
            run = LongRunVerdict(self._history, self._axis, self._options, self._phases)
            host = HostRunVerdict(
                self._host,
                self._axis,
                self._options,
                self._phases,
                list(run.growing.values()),
                moment if is_over else None,
            )
            settled = self._totals.readers if self._pace.settles else None
            others = () if snapshot is None else snapshot.others(run.growing)
            report = run.report(subject, others, lists_all=is_over, settled=settled, host=host)
            report = self._with_account(report, host, moment)
        except Exception as error:
            return replace(report, unmeasured=(Unmeasured(subject, reason_for(error)),))
        gaps = [*filter(None, [unseen_framework()]), *self._totals.gaps]
        advice = self._failure or advice
        if self.sample_count < MIN_SAMPLES:
            taken = format_count(self.sample_count, "sample")
            gaps.append(f"It gave {taken}, and telling growth takes {MIN_SAMPLES}. {advice}")
        else:
            gaps += [f"{name} rose in all of too few samples. {advice}" for name in run.undecided()]
            gaps += [
                STILL_RISING.format(holder.name)
                for holder in run.rising
                if not holder.ignored and holder.name not in run.undecided()
            ]
        unmeasured = (*report.unmeasured, *(Unmeasured(subject, gap) for gap in gaps))
        return replace(report, unmeasured=tuple(dict.fromkeys(unmeasured)))

    def _with_account(self, report: ReportData, host: HostRunVerdict, moment: Moment) -> ReportData:
        seconds = moment.shown if self._axis == "second" else time.perf_counter() - self._started
        return replace(report, accounts=(host.account(self._peak, seconds, available_memory()),))

    def _with_host_alone(self, report: ReportData, moment: Moment, is_over: bool) -> ReportData:
        end = moment if is_over else None
        host = HostRunVerdict(self._host, self._axis, self._options, self._phases, (), end)
        report = replace(report, findings=tuple(host.findings), series=tuple(host.series))
        return self._with_account(report.accepting(self._options.ignores_finding, "ignore"), host, moment)


def _size(holdings: dict[Holder, Holding]) -> int:
    return sum(holding.finding.count + holding.ops for holding in holdings.values())
