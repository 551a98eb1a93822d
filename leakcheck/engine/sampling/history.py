"""The samples of a long run, as plain numbers."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from leakcheck.engine.holders.snapshot import Holder, Holding
from leakcheck.engine.sampling.trend import (
    GRACE,
    MIN_RISES,
    MIN_SAMPLES,
    SURE_RISES,
    Trend,
    last_rises,
    trend_of,
)
from leakcheck.reports.model import Axis, Series, Unit

_FORGET_AFTER = 8  # samples in which a holder had nothing; a program can make new names without end
_STEADY_SLOPE = 0.1  # objects a step; a single rise that is less steep is one thing being built
_ITEMS_VARY = 0.25  # a full buffer drifts by this share of its size when its items differ in theirs
TEMPORARIES = 10  # so many objects come and go in any step


class Moment(NamedTuple):
    """When a sample was taken."""

    clock: float
    """What trends are judged over. For a script it is the seconds of work, without those of waiting."""
    shown: float
    """The call, step or second."""


class Track:
    """One quantity at the moments when it was read."""

    def __init__(self, moments: Iterable[Moment] = ()) -> None:
        """It was zero at `moments`."""
        self.moments = list(moments)
        self.values = [0] * len(self.moments)

    def add(self, moment: Moment, value: int) -> None:
        if self.moments and self.moments[-1].clock >= moment.clock:
            self.values[-1] = value
            return
        self.moments.append(moment)
        self.values.append(value)

    def at(self, moment: Moment) -> int:
        """Return the last value that was read by `moment`, or else 0."""
        index = bisect_right(self.moments, moment.clock, key=lambda each: each.clock)
        return self.values[index - 1] if index else 0

    def without_end(self, end: Moment) -> "Track":
        """Return it without the last samples, if it fell in those only because the program was ending."""
        track, values = Track(), self.values
        ending = bisect_left(self.moments, end.clock * (1 - GRACE), key=lambda each: each.clock)
        falls = (i for i in range(max(ending, 1), len(values)) if 2 * values[i] < values[i - 1] + values[0])
        is_last_lower = len(values) > max(ending, 1) and values[-1] < values[-2]
        count = next(falls, len(values) - is_last_lower)
        track.moments, track.values = self.moments[:count], values[:count]
        return track

    def trend(self, noise: float = 0) -> Trend:
        return trend_of([moment.clock for moment in self.moments], self.values, noise=noise)

    def slope(self, trend: Trend) -> float:
        return trend.slope([moment.shown for moment in self.moments], self.values)

    def grows_beside(self, items: "Track") -> bool:
        """Whether it has gone on growing since `items` last changed, as the bytes of a full ring buffer should not."""
        counts = [items.at(moment) for moment in self.moments]
        start = max(
            (index for index in range(1, len(counts)) if counts[index] != counts[index - 1]), default=0
        )
        clocks, values = [moment.clock for moment in self.moments[start:]], self.values[start:]
        return trend_of(clocks, values, noise=_ITEMS_VARY * values[0]).name == "growing"

    def series(self, name: str, unit: Unit, axis: Axis, trend: Trend, fingerprint: str = "") -> Series:
        points = tuple(zip((moment.shown for moment in self.moments), self.values, strict=True))
        return Series(name, unit, axis, points, fingerprint, trend.name)


class HolderHistory:
    """What one holder had in each sample."""

    def __init__(self, holding: Holding, earlier: list[Moment]) -> None:
        self.holding = holding
        self.count, self.nbytes, self.ops = Track(earlier), Track(earlier), Track(earlier)
        self.bounded_items = Track()
        """How many items its container had, if that has a bound."""
        self.absences = 0
        self.is_gone = False
        self._additions = Counter[bool]()
        """The samples that found something new in it, by `Holding.is_known`."""

    def add(self, moment: Moment, holding: Holding | None, *, is_last: bool) -> None:
        self.is_gone = holding is None
        if holding is None and is_last:
            return  # the locals of main() are gone when a script ends, however much they grew
        if holding and is_last and holding.finding.count >= self.holding.finding.count:
            self.end_with_program(
                moment
            )  # samples do not see the locals of a frame that an exception has left
        if holding and not holding.in_user_code:
            # While a library function runs, its locals can be named as the holder. Ignore those samples' zeros.
            while self.absences and self.count.values[-1:] == [0]:
                self._forget_absence()
        self.absences = 0 if holding else self.absences + 1
        self.count.add(moment, holding.finding.count if holding else 0)
        self.nbytes.add(moment, holding.finding.nbytes if holding else 0)
        self.ops.add(moment, holding.ops if holding else 0)
        if holding and holding.bound:
            self.bounded_items.add(moment, holding.bound.items)
        if holding:
            self._additions[holding.is_known] += holding.is_fresh
            self.holding = holding if self._shows_what_is_added(holding) else self._told_as_before(holding)

    def _shows_what_is_added(self, holding: Holding) -> bool:
        """Whether its chain leads to something new, of the sort that is added most often."""
        if not self.holding.is_fresh or holding.ops > self.holding.ops:
            return True
        is_usual = self._additions[holding.is_known] >= self._additions[not holding.is_known]
        return holding.is_fresh and (is_usual or holding.is_known == self.holding.is_known)

    def _told_as_before(self, holding: Holding) -> Holding:
        told = self.holding.finding
        finding = replace(
            holding.finding, kind=told.kind, chain=told.chain, hint=told.hint, grows_at=told.grows_at
        )
        return holding._replace(finding=finding, is_fresh=True, is_known=self.holding.is_known)

    def _forget_absence(self) -> None:
        self.absences -= 1
        for track in (self.count, self.nbytes, self.ops):
            del track.moments[-1], track.values[-1]

    def end_with_program(self, end: Moment) -> None:
        """Forget that it is gone if it went only as the program ended, as samples after main() see it."""
        moments = self.count.moments
        if 0 < self.absences < len(moments) and moments[-self.absences].clock >= end.clock * (1 - GRACE):
            while self.absences:
                self._forget_absence()

    def has_begun_to_rise(self) -> bool:
        """Whether it was level for a long time, and has since risen in too few samples to be judged."""
        values = self.count.values
        if not 0 < (rises := last_rises(values)) < SURE_RISES:
            return False
        before = values[:-rises]
        is_level = len(before) > MIN_SAMPLES and len(set(before[-MIN_SAMPLES:])) == 1
        return is_level and values[-1] - max(before) > TEMPORARIES

    def is_still_rising(self, *, counts_steps: bool) -> bool:
        """Whether it rose up to the last sample without slowing, but too briefly to be called growing."""
        track, trend = self.leading()
        values, rises = track.values, last_rises(track.values)
        if trend.name != "plateau" or self.is_gone or not 0 < rises < SURE_RISES:
            return False
        gain, end = values[-1] - max(values[:-rises]), len(values) - 1
        slope = track.slope(Trend("", end - 1, end))
        if rises == 1:  # it may be one jump, unless it is about as large as the steps were many
            return counts_steps and track is not self.nbytes and gain > TEMPORARIES and slope >= _STEADY_SLOPE
        return gain >= MIN_RISES and slope > track.slope(Trend("", end - 2, end - 1)) / 2

    def leading(self) -> tuple[Track, Trend]:
        """Return the measure that says most for growth."""
        judged = [(track, track.trend()) for track in (self.count, self.ops, self.nbytes)]
        return min(judged, key=lambda pair: ("growing", "plateau", "flat").index(pair[1].name))


class History:
    """What all holders and totals were in each sample."""

    def __init__(self) -> None:
        self.holders: dict[Holder, HolderHistory] = {}
        self.objects = Track()
        self.levels: dict[str, Track] = {}
        self._whole = Track()

    def rename(self, old: Holder, new: Holder) -> None:
        if old in self.holders:
            self.holders[new] = self.holders.pop(old)

    def add(
        self,
        moment: Moment,
        holdings: dict[Holder, Holding],
        levels: dict[str, int],
        *,
        is_full_search: bool,
        is_last: bool,
    ) -> None:
        """Unless the sample `is_full_search`, it says nothing about the holders in libraries."""
        for holder, holding in holdings.items():
            if holder not in self.holders:
                earlier = self.objects if holding.in_user_code else self._whole
                self.holders[holder] = HolderHistory(holding, earlier.moments)
        for holder, history in list(self.holders.items()):
            if is_full_search or history.holding.in_user_code or holder in holdings:
                history.add(moment, holdings.get(holder), is_last=is_last)
            if history.absences > _FORGET_AFTER:
                del self.holders[holder]
        self.objects.add(moment, sum(h.count.values[-1] for h in self.holders.values() if not h.is_gone))
        if is_full_search:
            self._whole.add(moment, 0)
        for name, level in levels.items():
            self.levels.setdefault(name, Track()).add(moment, level)
