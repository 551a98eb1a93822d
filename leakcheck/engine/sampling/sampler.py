"""Follows a long run by samples that thin out, so that their cost falls to nothing beside the run's."""

from dataclasses import replace
from typing import NamedTuple

from leakcheck.engine.holders.snapshot import Holder, Holding, Snapshot
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.history import History, Moment
from leakcheck.engine.sampling.renaming import Members, renamed
from leakcheck.engine.sampling.totals import MemoryTotals
from leakcheck.engine.sampling.trend import MIN_SAMPLES
from leakcheck.engine.sampling.verdict import LongRunVerdict
from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.model import ReportData, Unmeasured
from leakcheck.reports.render.numbers import format_count
from leakcheck.tf import presence, sampling, tracked_types
from leakcheck.unpatched import time

_CLOSEST = 1.03  # samples are at least this factor apart, so a run of weeks keeps a few hundred
_WHOLE_FACTOR, _WHOLE_SHARE = 2.5, 0.005
_CROWD, _CROWDED_FACTOR = 5000, 3.0
_HURRIED_FACTOR = 1.04


class Pace(NamedTuple):
    factor: float
    """A sample is due when the run has got longer by this factor."""
    share: float
    """Also when it would take less than this share of the time since the last."""
    share_while_rising: float
    settles: bool = False
    """Whether every sample first collects garbage and waits for devices, and then finds every holder."""
    spare: int = 0
    """How many samples, in the whole run, may come early to follow a rise that begins late."""


EVERY_CALL = Pace(1.0, 1.0, 1.0, settles=True)
STEPS = Pace(1.5, 0.002, 0.004, spare=14)
SECONDS = Pace(1.3, 0.008, 0.02)


class _Cost:
    """When a kind of sample was last taken, and how long it took."""

    def __init__(self) -> None:
        self._clock = self._seconds = self._ended = 0.0

    def note(self, clock: float, seconds: float) -> None:
        self._clock, self._seconds, self._ended = clock, seconds, time.perf_counter()

    def is_due(self, clock: float, factor: float, share: float) -> bool:
        return clock >= self._clock * factor or (
            clock >= self._clock * _CLOSEST and (time.perf_counter() - self._ended) * share >= self._seconds
        )


class Sampler(Own):
    """It holds the program's objects weakly, and an error of its own never reaches the program."""

    def __init__(self, axis: str, pace: Pace, options: Options) -> None:
        self._axis, self._pace, self._options = axis, pace, options
        self.sample_count = self.object_count = 0
        self._history = History()
        self._totals = MemoryTotals(options.devices)
        self._user_code_cost, self._full_search_cost = _Cost(), _Cost()
        self._seen = WeakObjects()
        self._searched = WeakObjects()
        """What the last search of the whole heap looked for."""
        self._searched_ops = 0
        self._in_libraries: dict[Holder, Holding] = {}
        self._library_rises = 0
        self._members: Members = {}
        self._is_rising = self._is_hurried = False
        self._spare = pace.spare
        self._failure = ""

    def is_due(self, clock: float) -> bool:
        share = self._pace.share_while_rising if self._is_rising else self._pace.share
        # A sample costs as much as there are objects. At the usual pace, a fast leak would be swamped.
        is_crowded = self.object_count > _CROWD and self.sample_count > MIN_SAMPLES
        factor = _CROWDED_FACTOR if is_crowded else _HURRIED_FACTOR if self._is_hurried else self._pace.factor
        return self._user_code_cost.is_due(clock, factor, share)

    def sample(self, moment: Moment) -> None:
        if sampling.is_imported():
            try:
                self._take(moment, Objects(), is_last=False)
            except Exception as error:  # as when another thread changes a dict whose keys are being named
                self._failure = _reason(error)
                self._user_code_cost.note(moment.clock, 0.1)

    def _take(self, moment: Moment, ended_frames: Objects, *, is_last: bool) -> Snapshot:
        if self._pace.settles:
            tracked_types.clear_caches()
            collector.collect()
        levels = self._totals.read(settle=self._pace.settles)
        started = time.thread_time()
        types = sampling.sampled_types()
        everything = collector.instances(types + tracked_types.kinds().composites)
        objects = Objects(item for item in everything if issubclass(type(item), types))
        snapshot = Snapshot(self._options, objects, ended_frames)
        ops = sum(map(sampling.op_count, snapshot.rest))
        unknown = Objects(item for item in snapshot.rest if item not in self._searched)
        is_unchanged = not unknown and ops == self._searched_ops
        if (
            self._pace.settles or 0 < self._library_rises <= MIN_SAMPLES
        ):  # enough to judge what has begun to rise
            is_wanted = not is_unchanged
        else:  # most garbage does not last from one sample to the next, and growth does
            has_lasted = ops != self._searched_ops or any(item in self._seen for item in unknown)
            is_wanted = has_lasted and self._full_search_cost.is_due(
                moment.clock, _WHOLE_FACTOR, _WHOLE_SHARE
            )
        is_full_search, whole_seconds = is_last or not self.sample_count or is_wanted, 0.0
        if is_full_search:
            whole_started = time.thread_time()
            snapshot.search_whole_heap()
            self._full_search_cost.note(moment.clock, whole_seconds := time.thread_time() - whole_started)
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
        self._is_rising = counts[-1] > self.object_count
        self._is_hurried = self._spare > 0 and any(
            past.holding.in_user_code and past.has_begun_to_rise() for past in self._history.holders.values()
        )
        self._spare -= self._is_hurried
        self.sample_count, self.object_count = len(counts), counts[-1]
        self._seen = WeakObjects(everything)
        self._user_code_cost.note(moment.clock, time.thread_time() - started - whole_seconds)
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
        report = ReportData(subject, fail_on=self._options.fail_on, checked=0)
        if not sampling.is_imported():
            reason = presence.unseen() or "It never imported TensorFlow."
            return replace(report, unmeasured=(Unmeasured(subject, reason),))
        try:
            if lists_all:  # the program is over, and what these caches hold is nothing to it
                tracked_types.clear_caches()
            snapshot = self._take(moment, ended_frames or Objects(), is_last=True)
            if lists_all:
                for past in self._history.holders.values():
                    past.end_with_program(moment)
            run = LongRunVerdict(self._history, self._axis, self._options)
            settled = self._totals.readers if self._pace.settles else None
            report = run.report(subject, snapshot.others(run.growing), lists_all=lists_all, settled=settled)
        except Exception as error:
            return replace(report, unmeasured=(Unmeasured(subject, _reason(error)),))
        gaps = [*filter(None, [presence.unseen()]), *self._totals.gaps]
        advice = self._failure or advice
        if self.sample_count < MIN_SAMPLES:
            taken = format_count(self.sample_count, "sample")
            gaps.append(f"It gave {taken}, and telling growth takes {MIN_SAMPLES}. {advice}")
        else:
            gaps += [f"{name} rose in all of too few samples. {advice}" for name in run.undecided()]
            gaps += [
                f"{holder.name} was still rising at the end, but too briefly to judge. Run for longer."
                for holder in run.rising
                if not holder.ignored and holder.name not in run.undecided()
            ]
        return replace(report, unmeasured=tuple(Unmeasured(subject, gap) for gap in gaps))


def _size(holdings: dict[Holder, Holding]) -> int:
    return sum(holding.finding.count + holding.ops for holding in holdings.values())


def _reason(error: Exception) -> str:
    reraise_from_handler(error)
    if isinstance(error, collector.UnmeasurableError):
        return str(error)
    return f"Sampling failed with {type(error).__name__}: {str(error)[:200]}"
