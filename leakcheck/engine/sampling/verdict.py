"""The verdict on a long run: which holders and which levels of bytes keep growing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from leakcheck.engine.holders.snapshot import Holder
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.history import History, HolderHistory, Track
from leakcheck.engine.sampling.host_verdict import HostRunVerdict
from leakcheck.engine.sampling.phases import Phases
from leakcheck.engine.sampling.totals import PROCESS
from leakcheck.engine.sampling.trend import MIN_RISES, Trend
from leakcheck.meters.reading import CHUNK
from leakcheck.reports.model import Axis, Finding, Rate, ReportData, Series, Unit, Unmeasured, fingerprint_of
from leakcheck.reports.render.numbers import format_count, format_number
from leakcheck.reports.render.text import ranked
from leakcheck.sizes import format_size
from leakcheck.tf import hints
from leakcheck.tf.memory import CPU

_DEVICE_NOISE = 2**20  # of a level that counts whole chunks, or is read while work is in flight


class LongRunVerdict:
    """Judges the history of a long run, holder by holder."""

    def __init__(self, history: History, axis: Axis, options: Options, phases: Phases) -> None:
        self._phases = phases
        self._history = history
        self._axis = axis
        self._options = options
        judged = ((holder, self._growth_of(past)) for holder, past in history.holders.items())
        self.growing = {holder: finding for holder, finding in judged if finding}
        """The holders that keep growing, and those that are known to grow and have."""
        self.rising = [
            holder
            for holder, past in history.holders.items()
            if holder not in self.growing
            and not past.holding.bound
            and past.is_still_rising(counts_steps=axis != "second")
        ]
        """The holders that began to rise too late to be judged."""

    def _growth_of(self, past: HolderHistory) -> Finding | None:
        finding, (track, trend) = past.holding.finding, past.leading()
        if trend.name != "growing":
            has_grown = finding.kind == "library" and trend.name == "plateau" and not past.is_gone
            return finding if has_grown and finding.count > 1 else None  # one is a bare default graph
        if track is past.nbytes and past.holding.is_made_by_each_call:
            return None  # a search that tries ever larger models has a larger one in each call
        notes = [f"It has {format_count(track.values[-1], 'op')}."] if track is past.ops else []
        notes += [trace.note for trace in finding.traces]
        hint = hints.SWELLING if track is past.nbytes and finding.kind == "leak" else finding.hint
        if bound := past.holding.bound:
            finding = (
                bound.outgrown(finding) if track.grows_beside(past.bounded_items) else bound.excusing(finding)
            )
            hint, notes = finding.hint, list(finding.notes)
        if past.is_gone:
            notes.append(f"These are the amounts at {self._when(track, -1)}. It was let go before the end.")
        count = (past.ops if track is past.ops else past.count).slope(trend)
        rate = Rate(self._axis, max(count, 0), max(past.nbytes.slope(trend), 0))
        return replace(finding, rate=rate, hint=hint, notes=tuple(notes))

    def undecided(self) -> Iterator[str]:
        """Yield the holders that only rose, but were seen too rarely to judge."""
        for holder, past in self._history.holders.items():
            track, trend = past.leading()
            if trend.rises == len(track.values) - 1 > 1 and holder not in self.growing and not holder.ignored:
                yield holder.name

    def _when(self, track: Track, index: int) -> str:
        return f"{self._axis} {format_number(track.moments[index].shown)}"

    def _plateaus(self, least_rises: int) -> Iterator[tuple[Holder, str]]:
        """Yield the other holders that grew for a while, each with a sentence that says so."""
        for holder, past in self._history.holders.items():
            track, trend = past.leading()
            has_grown = trend.name == "plateau" and (trend.rises >= least_rises or holder in self.rising)
            if not has_grown or holder in self.growing or past.is_gone:
                continue
            gain = track.values[trend.last] - track.values[trend.first]
            noun = "op" if track is past.ops else "object"
            gained = f"gained {format_size(gain) if track is past.nbytes else format_count(gain, noun)}"
            gained += self._phases.during(track.moments[trend.first + 1 : trend.last + 1])
            if holder in self.rising:
                yield holder, f"{gained}, and was still rising at the end."
            elif trend.last < len(track.values) - 1:
                yield holder, f"{gained} by {self._when(track, trend.last)}, and then stopped growing."
            else:
                yield holder, f"{gained}, but not steadily up to the end. A longer run would tell more."

    def _series(self, holder: Holder, fingerprint: str) -> Iterator[Series]:
        past = self._history.holders[holder]
        measures = [
            (past.count, "objects held"),
            (past.nbytes, "bytes held"),
            (past.ops, "ops in its graphs"),
        ]
        for track, name in measures:
            if any(track.values):
                unit: Unit = "bytes" if track is past.nbytes else "objects"
                trend = _unless_rising(track.trend(), holder in self.rising)
                yield track.series(name, unit, self._axis, trend, fingerprint)

    def _trend_of_objects(self) -> Trend:
        """The total grows if a part does, though temporaries blur it and locals leave it at the end."""
        if any(self._history.holders[holder].count.trend().name == "growing" for holder in self.growing):
            return Trend("growing")
        return _unless_rising(self._history.objects.trend(), bool(self.rising))

    def report(
        self,
        subject: str,
        others: Iterable[tuple[Holder, Finding]],
        *,
        lists_all: bool,
        settled: dict[str, str] | None,
        host: HostRunVerdict,
    ) -> ReportData:
        """`others` are the holders not `growing`. Unless `lists_all`, only those that grew are listed.

        `settled` has each device's reader, if every sample collected garbage and waited for devices.
        """
        entries = [(holder.ignored, host.sized(finding)) for holder, finding in self.growing.items()]
        series = [one for holder, f in self.growing.items() for one in self._series(holder, f.fingerprint)]
        plateaus = dict(self._plateaus(MIN_RISES if lists_all else 2))
        for whole, finding in others:
            parts = [
                part for part in plateaus if f"{part.name}.".startswith((f"{whole.name}.", f"{whole.name}["))
            ]
            notes = tuple(f"{'It' if part == whole else part.name} {plateaus.pop(part)}" for part in parts)
            if parts or lists_all:
                entries.append((whole.ignored, replace(finding, kind="live", hint="", notes=notes)))
                series += self._series(parts[0], finding.fingerprint) if parts else ()

        objects = self._history.objects
        series.append(objects.series("objects", "objects", self._axis, self._trend_of_objects()))
        # Whatever excuses the growth of a total excuses the holders and causes behind it.
        totals = [PROCESS] if settled is not None else []
        for name, track in self._history.levels.items():
            trend = track.trend(0 if settled is not None and settled.get(name) == "exact" else _DEVICE_NOISE)
            series.append(track.series(name, "bytes", self._axis, trend))
            if trend.name == "growing" and (
                excess := _unexplained(track.slope(trend), self.growing.values())
            ):
                if name == CPU and not _unexplained(excess, (f for f in host.findings if f.chain)):
                    totals.append(name)  # views of tensors
                else:
                    entries.append(self._growth_of_level(name, track, excess))
        for finding in host.findings:
            if finding.kind == "live":  # the tensors that it has may be listed already
                entries = [
                    e for e in entries if e[1].rate or (e[1].kind, e[1].holder) != ("live", finding.holder)
                ]
            finding = replace(finding, aliases=(*finding.aliases, *map(fingerprint_of, totals)))
            is_ignored = self._options.ignores_finding(finding) or self._options.ignores("", *totals)
            entries.append((is_ignored or bool(finding.excused_by), finding))
        series += host.series
        resident, doubts = host.resident, list(host.doubts())
        series.append(resident.track.series(PROCESS, "bytes", self._axis, resident.trend))
        has_cause = any(finding.kind != "live" for _, finding in entries)
        if settled is not None and not has_cause and (excess := host.unexplained_rate()):
            entries.append(self._growth_of_level(PROCESS, resident.track, excess))
            doubts = []
        return ReportData(
            subject,
            findings=tuple(ranked(tuple(finding for ignored, finding in entries if not ignored))),
            excused=tuple(
                ranked(tuple(replace(f, excused_by="ignore") for ignored, f in entries if ignored))
            ),
            series=tuple(series),
            fail_on=self._options.fail_on,
            notes=tuple(host.notes()),
            unmeasured=tuple(Unmeasured(subject, doubt) for doubt in doubts),
        )

    def _growth_of_level(self, name: str, track: Track, slope: float) -> tuple[bool, Finding]:
        """Return whether it is ignored, and the finding."""
        gain = max(track.values[-1] - track.values[0], 0)
        return self._options.ignores(fingerprint_of(name), name), Finding(
            "growth",
            name,
            fingerprint_of(name),
            nbytes=gain,
            devices=() if name == PROCESS else ((name, gain),),
            hint=hints.PROCESS_LEVEL if name == PROCESS else hints.DEVICE_LEVEL,
            rate=Rate(self._axis, nbytes=slope),
        )


def _unless_rising(trend: Trend, is_rising: bool) -> Trend:
    """What is still rising is no plateau. It is left unjudged."""
    return Trend("") if is_rising and trend.name == "plateau" else trend


def _unexplained(slope: float, findings: Iterable[Finding]) -> float:
    """Return the part of `slope` that the findings do not account for, if it is clearly there."""
    accounted = 0.0
    for finding in findings:
        if finding.kind == "library" or not finding.nbytes or "graph" in dict(finding.objects):
            return 0.0  # graphs, strings and resources hold memory that cannot be weighed
        if finding.rate:
            accounted += finding.rate.nbytes + CHUNK * finding.rate.count
    return slope - accounted if slope > 2 * accounted else 0.0
