"""The verdict on the heap of a long run: which holders and causes keep growing."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from leakcheck import tf
from leakcheck.engine.host import account
from leakcheck.engine.host.garbage import garbage_finding
from leakcheck.engine.host.native_causes import NativeCause
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.history import TEMPORARIES, Moment
from leakcheck.engine.sampling.host_courses import NOISE, SLACK, Course, HeapCourses
from leakcheck.engine.sampling.host_history import HeldBytes, HostHistory
from leakcheck.engine.sampling.host_shares import shares_of
from leakcheck.engine.sampling.phases import Phases
from leakcheck.engine.sampling.trend import last_rises
from leakcheck.reports.model import Account, Axis, Finding, Rate, Series, Share
from leakcheck.reports.render.numbers import format_number
from leakcheck.sizes import format_size

_LEAK = 2**22  # a history of losses stays below this for a hundred thousand steps
_LARGE = 2**24  # unexplained growth below this can be the allocator's doing
STILL_RISING = "{} was still rising at the end, but too briefly to judge. Run for longer."
_DATA = (
    "A tf.data cache or shuffle buffer is filling. It is bounded by the size of the dataset or of the buffer."
)
_DATA_OF_UNKNOWN_SIZE = (
    "It is taken for a tf.data cache or shuffle buffer that is filling, and so bounded. "
    "That size cannot be read here, so a leak of tensors in native code could hide behind it."
)
_ENDLESS_CACHE = (
    "A dataset that never ends is cached, so its cache grows for good. Put cache() before repeat()."
)


class HostRunVerdict:
    """Judges the heap of one run, and gives its account.

    `tensors` are the findings of the holders of tensors that keep growing. `end` is given if the program is over.
    """

    def __init__(
        self,
        history: HostHistory,
        axis: Axis,
        options: Options,
        phases: Phases,
        tensors: Sequence[Finding],
        end: Moment | None,
    ) -> None:
        self._history, self._axis, self._options = history, axis, options
        self._phases, self._tensors, self._end = phases, tensors, end
        self._courses = courses = HeapCourses(history, end, tensors)
        self.resident, self._holders, self._causes = courses.resident, courses.holders, courses.causes
        self._span = courses.span
        self.findings: list[Finding] = []
        self.series: list[Series] = []
        self._rising: list[str] = []
        """The holders that began to rise too late to be judged."""
        self._still_to_fill = 0
        """The bytes that bounded holders will gain until they are full."""
        self._explained = courses.garbage / self._span
        """The bytes for each step of the axis that have a name."""
        if courses.garbage >= _LARGE:
            piles_up = self.resident.is_growing and 2 * courses.garbage > self.resident.gain
            is_never_freed = history.is_collector_off and piles_up
            self.findings.append(garbage_finding(courses.garbage, is_never_freed=is_never_freed))
        growing = [(held, course) for held, course in self._holders if course.is_growing and _can_grow(held)]
        native, more = courses.native(
            {name: courses.lasting_growth(name) for name in self._causes},
            [(held, int(c.slope * self._span)) for held, c in growing],
        )
        for held, course in growing:
            self._add_growing(held, course, more[held.holder.finding.holder])
        for held, course in self._holders:
            if course.trend.name == "plateau" and course.gain >= _LEAK and not held.holder.is_cache:
                self._add_stopped(held, course)
        # A rate can be far above the mean in a short run, so a size comes from the levels.
        gains = {name: max(course.gain, 0) for name, course in self._causes.items()}
        measured, _ = courses.native(gains, [(held, course.gain) for held, course in growing])
        sizes = {name: each.nbytes for each in measured for name in (each.cause.holder, *each.beside)}
        for cause in native:
            self._add_cause(cause, min(cause.nbytes, sizes.get(cause.cause.holder, 0)))
        if any(cause.cause.role == "pool" for cause in native):
            self.findings = list(account.with_true_pools(self.findings, self._shares(), _LEAK))

    def _is_large(self, slope: float, gain: float) -> bool:
        per_turn = self._axis != "second" and slope > self._options.host_tolerance
        return per_turn or gain >= _LEAK

    def _described(self, held: HeldBytes, course: Course) -> Finding:
        holder, origins = held.holder, self._history.origins
        lines = Counter[str]()
        for origin, nbytes in (origins.totals(holder.by_site.items()) if origins else {}).items():
            lines[origin.line] += nbytes * bool(origin.line)
        sites = tuple((tf.relative(line), 1) for line, _ in (+lines).most_common(1))
        return replace(holder.finding, nbytes=course.gain, retained=course.track.values[-1], sites=sites)

    def _add_growing(self, held: HeldBytes, course: Course, more: int) -> None:
        finding, slope = self._described(held, course), course.slope + more / self._span
        self._explained += slope * (2 if held.holder.has_graphs else 1)
        bound, sharer = held.holder.bound, self._growing_sharer(held)
        if sharer is not None:
            finding = replace(held.holder, finding=finding).blamed_on(sharer).finding
        elif bound and (
            course.track.grows_beside(held.bounded_items) or 2 * held.gain_in_older > course.gain
        ):
            finding = bound.outgrown(finding)
        elif bound:
            finding = bound.excusing(finding)
            self._still_to_fill += bound.when_full(finding.size) - finding.size
        if self._is_large(slope, course.gain + more) and (sharer or not self._has_tensor_finding(held)):
            first, last = (course.track.moments[index] for index in (course.trend.first, course.trend.last))
            items = max(held.lengths.at(last) - held.lengths.at(first), 0) / max(
                last.shown - first.shown, 1e-9
            )
            finding = replace(
                finding,
                kind="leak" if finding.kind == "first-use" else finding.kind,
                nbytes=course.gain + more,
                retained=course.track.values[-1] + more,
                is_estimate=finding.is_estimate or more > 0,
                rate=Rate(self._axis, items, slope),
            )
            self._add(finding, course)

    def _growing_sharer(self, held: HeldBytes) -> Finding | None:
        """One that has a finding of its own needs no other."""
        reported = {finding.holder for finding in self._tensors}
        reported |= {
            each.holder.finding.holder for each, c in self._holders if c.is_growing and c.gain >= _LEAK
        }
        growing = (
            finding for finding, lengths in held.sharers.values() if Course(lengths, self._end).is_growing
        )
        return next((finding for finding in growing if finding.holder not in reported), None)

    def _add_stopped(self, held: HeldBytes, course: Course) -> None:
        track, trend = course.track, course.trend
        if not (
            self._has_tensor_finding(held)
            or (held.holder.finding.objects[:1] and held.holder.finding.objects[0][0] in ("tensor", "graph"))
        ):
            phase = self._phases.during(track.moments[trend.first + 1 : trend.last + 1])
            when = f"{self._axis} {format_number(track.moments[trend.last].shown)}"
            finding, ending = self._described(held, course), f"by {when}, and then stopped growing"
            if trend.last == len(track.values) - 1:
                ending = "some of it just before the end. A longer run would tell more"
                self._rising += [finding.holder] * _is_still_rising(held, course)
            note = f"It gained {format_size(course.gain)}{phase}, {ending}."
            self._add(replace(finding, kind="live", hint="", notes=(note, *finding.notes)), course)

    def _has_tensor_finding(self, held: HeldBytes) -> bool:
        """A holder of tensors that keeps growing is reported once, with its tensors."""
        own = held.holder.finding
        return any(
            f.holder == own.holder
            or (
                held.holder.has_graphs
                and (f.fingerprint in own.aliases or own.holder.startswith(f"{f.holder}."))
            )
            for f in self._tensors
        )

    def _could_be_data(self, course: Course) -> bool:
        """Whether the caches and shuffle buffers of tf.data have room for a rise."""
        values, room = course.track.values, self._history.data_buffers.room
        return room > 0 and values[course.trend.last] - values[course.trend.first] <= SLACK * room + _LEAK

    def _data_notes(self) -> tuple[str, ...]:
        room = self._history.data_buffers.room
        return (
            (_DATA_OF_UNKNOWN_SIZE,) if math.isinf(room) else (_DATA, f"That is about {format_size(room)}.")
        )

    def _add_cause(self, found: NativeCause, gain: int) -> None:
        cause, slope = found.cause, found.nbytes / self._span
        course = self._causes[cause.holder]
        is_data = cause.could_be_data and self._could_be_data(course)
        self._explained += slope * (is_data or cause.role != "pool")
        if cause.role == "drip" or not self._is_large(slope, gain):
            return
        finding = replace(
            found.finding(gain, is_estimate=True), nbytes=gain, rate=Rate(self._axis, nbytes=slope)
        )
        if is_data and cause.role != "pool":
            finding = replace(finding, kind="live", hint="", notes=self._data_notes())
        elif cause.could_be_data and found.can_fail and self._history.data_buffers.has_endless_cache:
            finding = replace(finding, hint=_ENDLESS_CACHE)
        self._add(finding, course)

    def _add(self, finding: Finding, course: Course) -> None:
        self.findings.append(finding)
        self.series.append(
            course.track.series("bytes held", "bytes", self._axis, course.trend, finding.fingerprint)
        )

    def sized(self, finding: Finding) -> Finding:
        """Give a finding of tensors the size of all that hangs on its holder, where that was weighed."""
        if (
            course := next((c for h, c in self._holders if h.holder.finding.holder == finding.holder), None)
        ) is None:
            return finding
        elsewhere = sum(nbytes for device, nbytes in finding.devices if not device.startswith("CPU"))
        return replace(finding, retained=max(course.track.values[-1] + elsewhere, finding.retained or 0))

    def unexplained_rate(self) -> float:
        """Return how fast the process grows beyond all that has a name, if that is clearly there."""
        mapped, freed = (
            Course(track, self._end, NOISE) for track in (self._history.mapped, self._history.freed)
        )
        slope = min(self.resident.slope, mapped.slope)  # writing to an older buffer maps nothing
        unweighed = (f.rate.nbytes for f in self._tensors if f.rate and f.holder not in self._history.holders)
        rest = slope - freed.slope - SLACK * (self._explained + sum(unweighed))
        return rest if rest > slope / 4 else 0.0

    def doubts(self) -> Iterator[str]:
        yield from map(STILL_RISING.format, self._rising)
        rate = self.unexplained_rate()
        may_be_data = not self._history.origins and self._could_be_data(self.resident)
        is_large = min(rate * self._span, self.resident.gain) >= _LARGE
        # Garbage and temporaries raise the process's peak without a steady rate, but they have their shares.
        if is_large and not may_be_data and self._shares()[-1].nbytes >= _LARGE / 2:
            if self._history.origins is not None:
                advice = "The hooks do not see mmap, thread stacks or the inside of a library's own pool."
            elif self._history.why_no_hooks:
                advice = f"Native code is not named, since {self._history.why_no_hooks}."
            else:
                advice = "No Python object holds it. Pass host=True to have native causes named."
            yield f"Process memory grows by {format_size(rate)} per {self._axis}, which is not explained. {advice}"

    def notes(self) -> Iterator[str]:
        if not self._history.origins and self._could_be_data(self.resident) and self.unexplained_rate():
            data = " ".join(self._data_notes())
            yield f"Process memory grows, and no Python object holds it. That may be no leak. {data}"
        is_said = any(finding.hint is _ENDLESS_CACHE for finding in self.findings)
        if self._history.data_buffers.has_endless_cache and self.resident.gain >= _LEAK and not is_said:
            yield _ENDLESS_CACHE
        if self._history.why_no_hooks:
            yield f"Native causes were not looked for, since {self._history.why_no_hooks}."

    def _shares(self) -> tuple[Share, ...]:
        return shares_of(self._courses, {finding.fingerprint for finding in (*self.findings, *self._tensors)})

    def account(self, peak: int, seconds: float, available: int) -> Account:
        track, history = self.resident.track, self._history
        growth = self.resident.slope * self._span
        rising = {finding.kind for finding in (*self.findings, *self._tensors) if finding.rate}
        # What is live has a bound, which matters only if the memory lasts until then.
        is_bounded = rising == {"live"} and self._still_to_fill < available
        mapped = Course(history.mapped, self._end, NOISE).slope * self._span  # an older buffer has an end too
        is_growing = not is_bounded if rising else min(growth, mapped) - history.own >= _LARGE
        rate = self.resident.slope if self._axis == "second" else growth / seconds if seconds else 0.0
        return Account(
            track.values[0],
            max(peak, *history.resident.values),
            track.values[-1],
            self._axis,
            seconds=seconds,
            shares=self._shares(),
            positions=tuple(moment.shown for moment in track.moments),
            levels=tuple(track.values),
            heap_gained=history.heap.at(track.moments[-1]) - history.heap.values[0],
            rate=rate * is_growing,
            available=available,
        )


def _can_grow(held: HeldBytes) -> bool:
    """A search that tries ever larger models has a larger one in each call, and so has a library's local."""
    holder = held.holder
    return held.grows_in_place or not (holder.is_new and (holder.has_graphs or holder.owner != "user"))


def _is_still_rising(held: HeldBytes, course: Course) -> bool:
    """Whether an older container of the user's, which has no excuse, was gaining many items up to the last sample."""
    holder, (moments, values) = held.holder, (course.track.moments, course.track.values)
    start = -1 - last_rises(values)
    items = held.lengths.at(moments[-1]) - held.lengths.at(moments[start])
    is_suspect = holder.owner == "user" and not (holder.is_new or holder.is_ignored or holder.bound)
    return is_suspect and items > TEMPORARIES and values[-1] - values[start] >= _LARGE
