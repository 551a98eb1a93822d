"""What each holder and each native cause did over a long run, with garbage and replaced blocks told apart."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from leakcheck.engine.host.native_causes import NativeCause, Origin, by_cause, give_to_objects
from leakcheck.engine.sampling.history import Moment, Track
from leakcheck.engine.sampling.host_history import HeldBytes, HostHistory
from leakcheck.engine.sampling.trend import Trend
from leakcheck.reports.model import Finding

NOISE = 2**21  # of process memory
SLACK = 1.3  # a holder's size is known within a quarter
_OUTLIVED = 0.2  # a cause with this share of its gain that a collection leaves alone is no garbage
_SOME_GARBAGE = 2**20  # less than this is a few sampled blocks, and says nothing about the others


class Course:
    """One quantity over the run, judged."""

    def __init__(self, track: Track, end: Moment | None, noise: float = 0) -> None:
        self.track = track if end is None else track.without_end(end)
        self.trend: Trend = self.track.trend(noise)
        self.is_growing = self.trend.name == "growing"
        self.slope = max(self.track.slope(self.trend), 0) if self.is_growing else 0.0
        self.gain = self.track.values[-1] - self.track.values[0] if self.track.values else 0


class HeapCourses:
    """The courses of one run. `tensors` are the findings of the holders of tensors that keep growing."""

    def __init__(self, history: HostHistory, end: Moment | None, tensors: Sequence[Finding]) -> None:
        self.history, self._tensors = history, tensors
        self.resident = Course(history.resident, end, NOISE)
        self.holders = [(held, Course(held.track, end)) for held in history.holders.values()]
        self.causes = {name: Course(track, end) for name, track in history.causes.items()}
        moments = self.resident.track.moments
        self.span = max(moments[-1].shown - moments[0].shown, 1e-9)
        self._collected = Counter({name: self._kept_by_garbage(name) for name in self.causes})
        self.native_garbage = {
            name: self._collected[name]
            for name, parts in history.largest.items()
            if any(origin.cause.role == "native" for origin in parts)
        }
        """What garbage kept of each cause in native code."""
        self.garbage = max(history.garbage.values, default=0) + sum(self.native_garbage.values())

    def _kept_by_garbage(self, cause: str) -> int:
        """Return what a collection freed of a cause at the end: ours, or one that came by itself just before.

        What outlived an earlier collection was in use, and became garbage only as the program ended.
        Collections of young objects run all the time. They explain a last fall if the rest was garbage too.
        """
        course, collections = self.causes[cause], self.history.full_collections
        moments, values = course.track.moments, course.track.values
        for (start, before), (end, after) in pairwise(zip(moments, values, strict=True)):
            is_large = before - values[0] > _OUTLIVED * course.gain > 0
            if collections.at(end) > collections.at(start) and is_large and after >= before:
                return 0
        collected, last = self.history.collected[cause], self.history.causes[cause].values[-1]
        has_run = collections.values[-1] > collections.at(moments[-1])
        is_rest_garbage = collected >= max((last - values[0]) * _OUTLIVED, _SOME_GARBAGE)
        return collected + max(values[-1] - last, 0) * (has_run or is_rest_garbage)

    def lasting_growth(self, cause: str) -> int:
        """Objects that no holder keeps count only if they are still there, and are not a step's temporaries."""
        course = self.causes[cause]
        growth = 0 if self._only_replaces(course) else int(course.slope * self.span)
        if not any(origin.cause.role == "python" for origin in self.history.largest.get(cause, ())):
            return growth
        values = self.history.causes[cause].values
        passing = (
            held.track.values[-1] for held, c in self.holders if held.holder.is_new and not c.is_growing
        )
        return max(min(growth, values[-1] - values[0] - sum(passing)), 0)

    def _only_replaces(self, cause: Course) -> bool:
        """The hooks do not see older blocks being freed, as in a full ring buffer. The heap's total does."""
        history, track, trend = self.history, cause.track, cause.trend
        levels = [
            history.heap.at(m) + history.pooled.at(m) for m in track.moments[trend.first : trend.last + 1]
        ]
        return 2 * (max(levels) - min(levels)) < track.values[trend.last] - track.values[trend.first]

    def native(
        self, totals: dict[str, int], holders: list[tuple[HeldBytes, int]]
    ) -> tuple[list[NativeCause], Counter[str]]:
        """Return what is left of these totals by cause, and what each holder keeps of them through native code."""
        amounts = Counter[Origin]()
        for name, parts in self.history.largest.items():
            whole = parts.total()
            amounts.update({origin: totals[name] * nbytes // whole for origin, nbytes in parts.items()})
        if (origins := self.history.origins) is None:
            return [], Counter()
        more = origins.give_to_holders(amounts, [(held.holder, gain) for held, gain in holders])
        give_to_objects(amounts, max(self.history.garbage.values, default=0))
        # A total can be projected beyond the last sample. The garbage's part of it is then projected too.
        freed = {
            name: self._collected[name] * max(totals[name] / max(course.gain, 1), 1)
            for name, course in self.causes.items()
        }
        for origin, nbytes in (+amounts).most_common():
            taken = min(nbytes, int(SLACK * freed[origin.cause.holder]))
            amounts[origin] -= taken
            freed[origin.cause.holder] -= taken / SLACK
        given = {held.holder.finding.holder for held, _ in holders}
        # A library's holder can be weighed too rarely to have a trend, while its tensors show that it grows.
        gains = {held.holder.finding.holder: course.gain for held, course in self.holders}
        for finding in self._tensors:
            if finding.holder not in given:
                nbytes = max(finding.size, gains.get(finding.holder, 0))
                give_to_objects(amounts, nbytes, has_graphs=finding.is_estimate)
        return by_cause(amounts), more
