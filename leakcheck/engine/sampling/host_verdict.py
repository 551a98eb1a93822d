"""The verdict on the heap of a long run: which holders and causes keep growing, and the account of all gains."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from leakcheck import tf
from leakcheck.engine.host import account
from leakcheck.engine.host.garbage import garbage_finding
from leakcheck.engine.host.native_causes import NativeCause, Origin, by_cause, give_to_objects
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.history import Moment, Track
from leakcheck.engine.sampling.host_history import HeldBytes, HostHistory
from leakcheck.engine.sampling.phases import Phases
from leakcheck.engine.sampling.trend import Trend
from leakcheck.reports.model import Account, Axis, Finding, Rate, Series, Share
from leakcheck.reports.render.numbers import format_number
from leakcheck.sizes import format_size

_LEAK = 2**22  # a history of losses stays below this for a hundred thousand steps
_LARGE = 2**24  # unexplained growth below this can be the allocator's doing
_NOISE = 2**21  # of process memory
_SLACK = 1.3  # a holder's size is known within a quarter
_OUTLIVED = 0.2  # a cause with this share of its gain that a collection leaves alone is no garbage
_OWN_SHARE = 0.02  # what has less than this part of the gain is not named in the account
_SET_UP = "libraries' set-up and smaller holders"
_DATA = (
    "A tf.data cache or shuffle buffer is filling. It is bounded by the size of the dataset or of the buffer."
)
_DATA_OF_UNKNOWN_SIZE = (
    "That size cannot be read here, so a leak of tensors in native code could hide behind it."
)
_ENDLESS_CACHE = (
    "A dataset that never ends is cached, so its cache grows for good. Put cache() before repeat()."
)


class _Course:
    """One quantity over the run, judged."""

    def __init__(self, track: Track, end: Moment | None, noise: float = 0) -> None:
        self.track = track if end is None else track.without_end(end)
        self.trend: Trend = self.track.trend(noise)
        self.is_growing = self.trend.name == "growing"
        self.slope = max(self.track.slope(self.trend), 0) if self.is_growing else 0.0
        self.gain = self.track.values[-1] - self.track.values[0] if self.track.values else 0


class HostRunVerdict:
    """`tensors` are the findings of the holders of tensors that keep growing. `end` is given if the program is over."""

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
        self.resident = _Course(history.resident, end, _NOISE)
        self._holders = [(held, _Course(held.track, end)) for held in history.holders.values()]
        self._causes = {name: _Course(track, end) for name, track in history.causes.items()}
        moments = self.resident.track.moments
        self._span = max(moments[-1].shown - moments[0].shown, 1e-9)
        self.findings: list[Finding] = []
        self.series: list[Series] = []
        self._still_to_fill = 0
        """The bytes that bounded holders will gain until they are full."""
        self._collected = Counter({name: self._kept_by_garbage(name) for name in self._causes})
        self._native_garbage = {
            name: self._collected[name]
            for name, parts in history.largest.items()
            if any(origin.cause.role == "native" for origin in parts)
        }
        self._garbage = max(history.garbage.values, default=0) + sum(self._native_garbage.values())
        self._explained = self._garbage / self._span
        """The bytes for each step of the axis that have a name."""
        if self._garbage >= _LARGE:
            is_never_freed = history.is_collector_off and self.resident.is_growing
            self.findings.append(garbage_finding(self._garbage, is_never_freed=is_never_freed))
        growing = [(held, course) for held, course in self._holders if course.is_growing and _can_grow(held)]
        native, more = self._native(
            {name: self._lasting_growth(name) for name in self._causes},
            [(held, int(c.slope * self._span)) for held, c in growing],
        )
        for held, course in growing:
            self._add_growing(held, course, more[held.holder.finding.holder])
        for held, course in self._holders:
            if course.trend.name == "plateau" and course.gain >= _LEAK and not held.holder.is_cache:
                self._add_stopped(held, course)
        for cause in native:
            self._add_cause(cause)
        if any(cause.cause.role == "pool" for cause in native):
            self.findings = list(account.with_true_pools(self.findings, self._shares(), _LEAK))

    def _kept_by_garbage(self, cause: str) -> int:
        """Return what a collection freed of a cause at the end: ours, or one that came by itself just before.

        What outlived an earlier collection was in use, and became garbage only as the program ended.
        """
        course, collections = self._causes[cause], self._history.full_collections
        moments, values = course.track.moments, course.track.values
        for (start, before), (end, after) in pairwise(zip(moments, values, strict=True)):
            is_large = before - values[0] > _OUTLIVED * course.gain > 0
            if collections.at(end) > collections.at(start) and is_large and after >= before:
                return 0
        has_run = collections.values[-1] > collections.at(moments[-1])
        fall = max(values[-1] - self._history.causes[cause].values[-1], 0)
        return self._history.collected[cause] + fall * has_run

    def _lasting_growth(self, cause: str) -> int:
        """Objects that no holder keeps count only if they are still there, and are not a step's temporaries."""
        course = self._causes[cause]
        growth = 0 if self._only_replaces(course) else int(course.slope * self._span)
        if not any(origin.cause.role == "python" for origin in self._history.largest.get(cause, ())):
            return growth
        values = self._history.causes[cause].values
        passing = (
            held.track.values[-1] for held, c in self._holders if held.holder.is_new and not c.is_growing
        )
        return max(min(growth, values[-1] - values[0] - sum(passing)), 0)

    def _only_replaces(self, cause: _Course) -> bool:
        """The hooks do not see older blocks being freed, as in a full ring buffer. The heap's total does."""
        history, track, trend = self._history, cause.track, cause.trend
        levels = [
            history.heap.at(m) + history.pooled.at(m) for m in track.moments[trend.first : trend.last + 1]
        ]
        return 2 * (max(levels) - min(levels)) < track.values[trend.last] - track.values[trend.first]

    def _native(
        self, totals: dict[str, int], holders: list[tuple[HeldBytes, int]]
    ) -> tuple[list[NativeCause], Counter[str]]:
        """Return what is left of these totals by cause, and what each holder keeps of them through native code."""
        amounts = Counter[Origin]()
        for name, parts in self._history.largest.items():
            whole = parts.total()
            amounts.update({origin: totals[name] * nbytes // whole for origin, nbytes in parts.items()})
        if (origins := self._history.origins) is None:
            return [], Counter()
        more = origins.give_to_holders(amounts, [(held.holder, gain) for held, gain in holders])
        give_to_objects(amounts, max(self._history.garbage.values, default=0))
        # A total can be projected beyond the last sample. The garbage's part of it is then projected too.
        freed = {
            name: self._collected[name] * max(totals[name] / max(course.gain, 1), 1)
            for name, course in self._causes.items()
        }
        for origin, nbytes in (+amounts).most_common():
            taken = min(nbytes, int(_SLACK * freed[origin.cause.holder]))
            amounts[origin] -= taken
            freed[origin.cause.holder] -= taken / _SLACK
        weighed = {held.holder.finding.holder for held, _ in holders}
        for finding in self._tensors:
            if finding.holder not in weighed:
                give_to_objects(amounts, finding.size, has_graphs=finding.is_estimate)
        return by_cause(amounts), more

    def _is_large(self, slope: float, gain: float) -> bool:
        per_turn = self._axis != "second" and slope > self._options.host_tolerance
        return per_turn or gain >= _LEAK

    def _described(self, held: HeldBytes, course: _Course) -> Finding:
        holder, origins = held.holder, self._history.origins
        lines = Counter[str]()
        for origin, nbytes in (origins.totals(holder.by_site.items()) if origins else {}).items():
            lines[origin.line] += nbytes * bool(origin.line)
        sites = tuple((tf.relative(line), 1) for line, _ in (+lines).most_common(1))
        return replace(holder.finding, nbytes=course.gain, retained=course.track.values[-1], sites=sites)

    def _add_growing(self, held: HeldBytes, course: _Course, more: int) -> None:
        finding, slope = self._described(held, course), course.slope + more / self._span
        self._explained += slope * (2 if held.holder.has_graphs else 1)
        if (bound := held.holder.bound) and course.track.grows_beside(held.bounded_items):
            finding = bound.outgrown(finding)
        elif bound:
            finding = bound.excusing(finding)
            self._still_to_fill += bound.when_full(finding.size) - finding.size
        if self._is_large(slope, course.gain + more) and not self._has_tensor_finding(held):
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

    def _add_stopped(self, held: HeldBytes, course: _Course) -> None:
        track, trend = course.track, course.trend
        if not (
            self._has_tensor_finding(held)
            or (held.holder.finding.objects[:1] and held.holder.finding.objects[0][0] in ("tensor", "graph"))
        ):
            phase = self._phases.during(track.moments[trend.first + 1 : trend.last + 1])
            when = f"{self._axis} {format_number(track.moments[trend.last].shown)}"
            note = f"It gained {format_size(course.gain)}{phase}, by {when}, and then stopped growing."
            finding = self._described(held, course)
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

    def _could_be_data(self, course: _Course) -> bool:
        """Whether the caches and shuffle buffers of tf.data have room for a rise."""
        values, room = course.track.values, self._history.data_buffers.room
        return room > 0 and values[course.trend.last] - values[course.trend.first] <= _SLACK * room + _LEAK

    def _data_notes(self) -> tuple[str, ...]:
        room = self._history.data_buffers.room
        return _DATA, _DATA_OF_UNKNOWN_SIZE if math.isinf(room) else f"That is about {format_size(room)}."

    def _add_cause(self, found: NativeCause) -> None:
        cause, slope = found.cause, found.nbytes / self._span
        course = self._causes[cause.holder]
        is_data = cause.could_be_data and self._could_be_data(course)
        self._explained += slope * (is_data or cause.role != "pool")
        gain = min(found.nbytes, course.gain + found.beside.total())  # the first is projected from the rate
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

    def _add(self, finding: Finding, course: _Course) -> None:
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
            _Course(track, self._end, _NOISE) for track in (self._history.mapped, self._history.freed)
        )
        slope = min(self.resident.slope, mapped.slope)  # writing to an older buffer maps nothing
        unweighed = (f.rate.nbytes for f in self._tensors if f.rate and f.holder not in self._history.holders)
        rest = slope - freed.slope - _SLACK * (self._explained + sum(unweighed))
        return rest if rest > slope / 4 else 0.0

    def doubts(self) -> Iterator[str]:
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
        """Return who has the process's growth. The last share is what is not explained."""
        history, moments, gain = self._history, self.resident.track.moments, self.resident.gain

        def levels(each: Track) -> list[int]:
            first = each.values[0]
            return [max(each.at(moment) - first, 0) for moment in moments]

        held = [(each, levels(course.track)) for each, course in self._holders]
        causes = {name: levels(course.track) for name, course in self._causes.items()}
        native, more = self._native(
            {name: values[-1] for name, values in causes.items()},
            [(each, values[-1]) for each, values in held],
        )
        reported = {finding.fingerprint for finding in (*self.findings, *self._tensors)}
        shares, set_up = [], [0] * len(moments)
        for each, values in held:
            extra = more[each.holder.finding.holder]
            shares.append(
                (
                    account.holder_share(
                        each.holder.finding, values[-1] + extra, _to(values, values[-1] + extra)
                    ),
                    each.holder.is_cache,
                )
            )
        for cause in native:
            shares.append(
                (
                    account.cause_share(cause, _to(causes[cause.cause.holder], cause.nbytes)),
                    cause.cause.role not in ("cache", "pool"),
                )
            )
        blocks = (
            _to(causes[name], min(nbytes, causes[name][-1])) for name, nbytes in self._native_garbage.items()
        )
        garbage = list(map(sum, zip(map(history.garbage.at, moments), *blocks, strict=True)))
        shares.append((account.holder_share(garbage_finding(0), garbage[-1], garbage), False))
        named = []
        for share, is_set_up in shares:
            if share.fingerprint in reported or (not is_set_up and share.nbytes >= _OWN_SHARE * gain):
                named.append(share if share.fingerprint in reported else replace(share, fingerprint=""))
            else:
                set_up = [total + level for total, level in zip(set_up, share.levels, strict=True)]
        named.append(Share(_SET_UP, "native", set_up[-1], levels=tuple(set_up)))
        mapped, freed = (each.at(moments[-1]) - each.values[0] for each in (history.mapped, history.freed))
        return account.balanced(gain, named, freed=freed, touched=gain - mapped, own=history.own)

    def account(self, peak: int, seconds: float, available: int) -> Account:
        track, history = self.resident.track, self._history
        growth = self.resident.slope * self._span
        rising = {finding.kind for finding in (*self.findings, *self._tensors) if finding.rate}
        # What is live has a bound, which matters only if the memory lasts until then.
        is_bounded = rising == {"live"} and self._still_to_fill < available
        is_growing = not is_bounded if rising else growth - history.own >= _LARGE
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


def _to(levels: list[int], last: int) -> list[int]:
    """Scale `levels` so that they end at `last`."""
    return [level * last // levels[-1] if levels[-1] else 0 for level in levels]
