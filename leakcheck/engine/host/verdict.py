"""The verdict on the changes of the heap over the runs of one test."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from leakcheck.engine.host.native_causes import NativeCause, Origin, by_cause
from leakcheck.engine.host.python_holders import PythonHolder
from leakcheck.engine.host.readings import Change, Readings
from leakcheck.engine.host.steady import FEWEST_RUNS, MOST_RUNS, stays_level, steady_rate
from leakcheck.engine.options import Options
from leakcheck.reports.model import Finding, Rate, ReportData, Unmeasured, fingerprint_of
from leakcheck.sizes import format_size
from leakcheck.tf.host import PYTHON_OBJECTS, cause_of_counter

HEAP = "<process heap>"
_HEAP_HINT = (
    "No Python object holds it. With the allocator hooks, leakcheck can name the code that allocates it."
)
_MAY_REPLACE = (
    "{} has {} of new blocks after every call. They may replace older ones, as in a full buffer. "
    "The heap's total is too noisy to tell. Do more of that work in each call."
)
_SMALLEST_SEEN = 8 * 2**10  # the allocator's totals move by up to this much in a clean run
_SMALLEST_SURE = 40 * 2**10  # and by up to this much with 32 threads
_OWN_NOISE = 128  # the checker's own objects differ by nearly this much from run to run
_MINOR = 0.02  # a part with less than this share of the growth is left out


class HostVerdict:
    """Judges some of the `changes`. `why_no_hooks` is empty if native blocks were recorded."""

    def __init__(
        self, readings: Readings, changes: Sequence[Change], options: Options, why_no_hooks: str
    ) -> None:
        self._options, self._changes, self._why_no_hooks = options, changes, why_no_hooks
        rates = (
            (_with_excuse_judged(holder, name, changes), self._rate(c.holders[name] for c in changes))
            for name, holder in readings.holders.items()
        )
        # A long-lived function or model notes a little of each new input, and that is seldom where the bytes are.
        self._holders = [
            (holder, rate)
            for holder, rate in rates
            if rate > options.host_tolerance * (holder.finding.kind == "first-use")
        ]
        self._causes: list[NativeCause] = []
        self.doubt = ""
        """A sentence, if it is not clear whether new native blocks only replace older ones."""
        self._more, self._unexplained = Counter[str](), 0
        if readings.origins is not None:
            native = self._native_rates()
            self._more = readings.origins.give_to_holders(native, self._holders)
            self._causes = self._unless_replacements(by_cause(native))
        else:
            self._unexplained = self._rate((c.heap or 0) - (+c.holders).total() for c in changes)

    def _unless_replacements(self, causes: list[NativeCause]) -> list[NativeCause]:
        """The hooks do not see older blocks being freed, as in a full shuffle buffer. The heap's total does."""
        lasting = [
            each for each in causes if each.cause.role == "cache" and each.can_fail
        ]  # these never evict
        kept = sum(each.nbytes for each in lasting)
        rate = sum(each.nbytes for each in causes) - kept
        totals = [change.heap - kept for change in self._changes if change.heap is not None]
        if rate <= _SMALLEST_SEEN or len(totals) < len(self._changes):
            return causes
        is_level, is_in_doubt = stays_level(totals, rate)
        at_stake = sum(each.nbytes for each in causes if each.can_fail and not self._ignores(each)) - kept
        is_open = is_in_doubt and (is_level or len(totals) < MOST_RUNS)
        if is_open and at_stake > self._options.host_tolerance:
            largest = next(each for each in causes if each not in lasting)
            self.doubt = _MAY_REPLACE.format(largest.cause.holder, format_size(largest.nbytes))
        return lasting if is_level else causes

    def _rate(self, changes: Iterable[int]) -> int:
        values = list(changes)
        return max(values[0], 0) if len(values) == 1 else steady_rate(values)

    def _native_rates(self) -> Counter[Origin]:
        """Blocks of one cause and line come from many stacks and ops, and are judged together."""
        places: dict[tuple[str, str], list[Origin]] = {}
        for origin in {origin for change in self._changes for origin in change.native}:
            places.setdefault((origin.cause.holder, origin.line), []).append(origin)
        rates = Counter[Origin]()
        for origins in places.values():
            largest = max(
                origins, key=lambda origin: (sum(c.native[origin] for c in self._changes), origin.function)
            )
            rates[largest] = self._rate(sum(c.native[origin] for origin in origins) for c in self._changes)
        # What moves from line to line, as a worker thread's blocks do, cannot grow by more than its cause does.
        for holder in {holder for holder, _ in places}:
            parts = [origin for origin in rates if origin.cause.holder == holder]
            whole = self._rate(
                sum(n for o, n in c.native.items() if o.cause.holder == holder) for c in self._changes
            )
            total = sum(rates[origin] for origin in parts)
            for origin in parts:
                rates[origin] = rates[origin] * whole // total if total else whole // len(parts)
        return Counter(
            {o: n for o, n in rates.items() if n >= (_OWN_NOISE if o.cause is PYTHON_OBJECTS else 1)}
        )

    @property
    def growth(self) -> int:
        """The bytes a run that count against the tolerance."""
        python = sum(rate + self._more[h.finding.holder] for h, rate in self._holders if self._fails(h))
        native = sum(each.nbytes for each in self._causes if each.can_fail and not self._ignores(each))
        return python + native + self._unexplained * (self._unexplained > _SMALLEST_SEEN)

    def _fails(self, holder: PythonHolder) -> bool:
        """What a known holder builds once is a leak if it goes on."""
        return holder.finding.kind in ("leak", "first-use") and not (holder.is_exempt or holder.is_ignored)

    def _ignores(self, cause: NativeCause) -> bool:
        return self._options.ignores(fingerprint_of(cause.cause.holder), cause.cause.holder)

    def report(self) -> ReportData:
        tolerance, growth = self._options.host_tolerance, self.growth
        least_failing = _MINOR * growth if growth > tolerance else float("inf")
        findings, doubts = [], [self.doubt] if self.doubt else []
        for holder, rate in self._holders:
            rate += (more := self._more[holder.finding.holder])
            if rate >= least_failing if self._fails(holder) else rate > tolerance and not holder.is_exempt:
                findings.append(self._python_finding(holder, rate, more))
        for cause in self._causes:
            fails = cause.can_fail and not self._ignores(cause)
            if cause.nbytes >= least_failing if fails else cause.nbytes > tolerance:
                finding = cause.finding(retained=cause.nbytes * (len(self._changes) + 1), is_estimate=True)
                findings.append(replace(finding, rate=Rate("call", nbytes=cause.nbytes)))
        if self._why_no_hooks:
            findings += self._heap_findings(least_failing, doubts)
        notes = (f"Native code is not named, since {self._why_no_hooks}.",) * bool(
            self._why_no_hooks and findings
        )
        report = ReportData(
            "", tuple(findings), unmeasured=tuple(Unmeasured("", d) for d in doubts), notes=notes
        )
        return report.accepting(lambda f: bool(f.excused_by) or self._options.ignores_finding(f), "ignore")

    def _python_finding(self, holder: PythonHolder, rate: int, more: int) -> Finding:
        finding = replace(holder.finding, nbytes=rate, rate=Rate("call", nbytes=rate))
        if more:
            share = holder.nbytes / max(rate - more, 1)
            finding = replace(finding, retained=holder.nbytes + int(more * share), is_estimate=True)
        return replace(finding, kind="leak") if finding.kind == "first-use" else finding

    def _heap_findings(self, least: float, doubts: list[str]) -> list[Finding]:
        rate, tolerance = self._unexplained, self._options.host_tolerance
        names = {name for change in self._changes for name in change.counters}
        cause = cause_of_counter([name for name in names if all(c.counters[name] > 0 for c in self._changes)])
        is_beside_a_holder = any(holder.is_opaque and 2 * gain > rate for holder, gain in self._holders)
        if any(change.heap is None for change in self._changes):
            doubts.append(
                f"Only Python objects were weighed, since {self._why_no_hooks} and the allocator keeps no total."
            )
        elif rate >= least and (rate > _SMALLEST_SURE or (cause and rate > _SMALLEST_SEEN)):
            holder, hint = (cause.holder, cause.hint) if cause else (HEAP, _HEAP_HINT)
            finding = Finding(
                "growth",
                holder,
                fingerprint_of(holder),
                nbytes=rate,
                hint=hint,
                rate=Rate("call", nbytes=rate),
            )
            return [] if is_beside_a_holder else [finding]
        elif least == float("inf") and max(rate, _SMALLEST_SEEN) > tolerance:
            limit = format_size(_SMALLEST_SURE)
            doubts.append(
                f"Native growth of less than {limit} a call cannot be told from noise, since {self._why_no_hooks}."
            )
        return []


def _with_excuse_judged(holder: PythonHolder, name: str, changes: Sequence[Change]) -> PythonHolder:
    """Take the excuse of a bounded or ignored holder away, if all the changes refute it."""
    for sharer in holder.sharers:
        if all(change.sharers[sharer.holder] > 0 for change in changes):
            return holder.blamed_on(sharer)
    # One change cannot show it, since the items may not have been counted before.
    if holder.bound is None or len(changes) < FEWEST_RUNS or any(name in change.filled for change in changes):
        return holder
    return replace(holder, finding=holder.bound.outgrown(holder.finding))
