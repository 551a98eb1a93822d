"""The check that allocators do not grow."""

import contextlib
import gc
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from leakcheck.engine.confirming import MAX_RUNS, Verdict, confirm
from leakcheck.engine.explaining import Explanation
from leakcheck.engine.ledger import Ledger
from leakcheck.engine.options import Options
from leakcheck.engine.survey import Survey
from leakcheck.heap.search import Level, Scope, search
from leakcheck.report import DeviceUsage, Finding, ReportData, Unmeasured
from leakcheck.sizes import format_size
from leakcheck.tf.memory import resizable, settling
from leakcheck.tf.memory.footprints import footprints
from leakcheck.tf.memory.reading import Change
from leakcheck.tf.memory.tally import Tally

# Seconds: how long the allocators must stand still, and how long to wait for that.
_BRIEFLY = (0.001, 0.02)
_PATIENTLY = (0.1, 1.0)
_AFTER_COLLECTING = (0.01, 0.2)


@dataclass
class _Record:
    """What the runs of one call tell the next."""

    runs: int = 0
    repeated: bool = False
    """Whether a run has been done again because something older was freed during it."""
    collects: bool = False
    """Whether the test leaves bytes in garbage that only a full collection frees."""
    levels: dict[str, list[int]] = field(default_factory=dict)
    """The public figure at the start of each judged run."""
    held: dict[str, list[int]] = field(default_factory=dict)
    views: set[int] | None = None


class GrowthProbe:
    """Each step of `finish` costs more than the last, and is taken only if bytes still seem to have grown."""

    def __init__(self, options: Options, history: list[Any]) -> None:
        self.wants_another_run = False
        self._options = options
        if not any(isinstance(entry, _Record) for entry in history):
            history.append(_Record())
        self._record: _Record = next(entry for entry in history if isinstance(entry, _Record))
        self._is_warming_up = options.can_rerun and self._record.runs < options.warmup
        self._record.runs += 1
        self._changes: dict[str, Change] = {}
        self._resized: list[resizable.Size] = []
        self._old_garbage: dict[str, Counter[int]] = {}
        self._no_garbage = False
        self._doubts: list[str] = []
        self._findings: list[Finding] = []
        self._excused: list[Finding] = []
        self._tally = Tally(options.devices or ())

    def cancel(self) -> None:
        """A tally holds nothing that needs to be undone."""

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._tally.pause()
        try:
            yield
        finally:
            self._tally.resume()

    def finish(self, survey: Survey) -> ReportData:
        tally = self._tally
        tally.select()
        self._resized = tally.resized()
        self._measure()
        if self._grown():
            self._measure_after(survey.collect)
        if self._grown():
            self._wait(*_BRIEFLY)
        else:
            settling.mark_at_rest(tally.meters)

        if self._is_warming_up:
            self.wants_another_run = self._left_something(survey)
        else:
            self._judge(survey)
        return ReportData(
            "",
            tuple(self._findings),
            tuple(self._excused),
            tuple(Unmeasured("", reason) for reason in (*tally.gaps, *self._doubts)),
            tuple(
                DeviceUsage(device, "exact" if change.exact else "public", change.nbytes)
                for device, change in self._changes.items()
            ),
        )

    # Measuring

    def _measure(self) -> None:
        settling.drain(self._tally.meters)
        self._changes = self._tally.changes()

    def _measure_after(self, action: Callable[[], object]) -> None:
        """If `action` runs a full collection, note what that frees of the baseline: it may be no credit."""
        before, earlier = self._changes, gc.get_stats()[2]
        action()
        self._measure()
        if (later := gc.get_stats()[2])["collections"] != earlier["collections"]:
            self._no_garbage = later["collected"] == earlier["collected"]
            self._wait(*_AFTER_COLLECTING, at_most=False)
            for device, change in self._changes.items():
                freed = set(change.freed).difference(before[device].freed)
                self._old_garbage.setdefault(device, Counter()).update(size for _, size in freed)

    def _wait(self, quiet: float, limit: float, *, at_most: bool = True) -> bool:
        """Wait for late frees. Return False if the allocators never came to rest."""

        def nothing_grew() -> bool:
            self._changes = self._tally.changes()
            return at_most and not self._grown()

        is_at_rest = settling.wait(self._tally.meters, quiet, limit, nothing_grew)
        self._changes = self._tally.changes()
        return is_at_rest

    def _collect_all(self, survey: Survey) -> None:
        for _ in range(2):  # a finalizer may let go of another cycle
            if self._grown() and not self._no_garbage:
                self._measure_after(survey.collect_all)

    def _variable_gain(self, device: str) -> int:
        return sum(size.nbytes for size in self._resized if size.device == device)

    def _grown(self) -> list[str]:
        tolerance = self._options.tolerance
        return [
            d for d, change in self._changes.items() if max(change.nbytes, self._variable_gain(d)) > tolerance
        ]

    def _coarse(self) -> list[str]:
        """Return the devices whose figure may have moved, or stood still, through chunk rounding alone."""
        tally = self._tally
        return [meter.device for meter in tally.meters if meter.is_coarse and tally.start_level(meter.device)]

    def _hides_growth(self, device: str) -> bool:
        """Whether older bytes were freed, which would cover up a leak that is no larger."""
        change = self._changes[device]
        if not change.exact:
            return change.nbytes < 0
        if not change.freed:
            return False
        more, fewer = change.sizes()
        gained = sum(size * count for size, count in more.items())
        return bool(fewer) and gained > self._options.tolerance

    def _without_exempt(self, survey: Survey) -> dict[str, int]:
        """Return each device's growth, less what the test returned or bound where that is cheap to tell."""
        ledgers = [Ledger(device, change) for device, change in self._changes.items()]
        if self._grown() and survey.mark.watermark and (survivors := survey.survivors()):
            forest = search(survivors, survey.tracer.query(whole_heap=False), Scope.LOCAL, survey.mark)
            exempt = footprints(forest.objects[n] for n in forest.targets if forest.levels[n] == Level.EXEMPT)
            for ledger in ledgers:
                ledger.claim(exempt.known)
        return {ledger.device: ledger.left for ledger in ledgers}

    def _left_something(self, survey: Survey) -> bool:
        if any(map(self._hides_growth, self._changes)):
            return True
        if not self._grown():
            return False
        amounts = [*self._without_exempt(survey).values(), *map(self._variable_gain, self._changes)]
        return max(amounts) > self._options.tolerance

    # Judging

    def _judge(self, survey: Survey) -> None:
        coarse = [
            device for device in self._coarse() if self._variable_gain(device) <= self._options.tolerance
        ]
        to_confirm = coarse if self._options.can_rerun else []
        rates = self._confirm(survey, to_confirm) if to_confirm else {}
        had_credit = any(self._old_garbage.values()) and not self._options.can_rerun
        if rates or had_credit or any(device not in to_confirm for device in self._grown()):
            self._explain(survey, to_confirm, rates)
        hidden = (d for d in self._changes if d not in to_confirm and self._is_in_doubt(d))
        if self._options.can_rerun and not self._record.repeated and any(hidden):
            self._record.repeated = self.wants_another_run = True
        if any(finding.kind in ("growth", "leak") for finding in self._findings):
            self.wants_another_run = False

    def _is_in_doubt(self, device: str) -> bool:
        return self._hides_growth(device) or bool(
            self._old_garbage.get(device) and self._changes[device].made
        )

    def _confirm(self, survey: Survey, devices: list[str]) -> dict[str, int]:
        """Follow the public figure over the runs. Return the growth per run where there is no doubt of it."""
        record = self._record
        if record.collects:
            self._collect_all(survey)
        for device in devices:
            record.levels.setdefault(device, []).append(self._tally.start_level(device))
        verdicts = self._verdicts(survey, devices)
        if not record.collects and any(
            v in (Verdict.GROWTH, Verdict.UNDECIDED) for v, _ in verdicts.values()
        ):
            before = [self._changes[device].nbytes for device in devices]
            self._measure_after(survey.collect_all)
            if before != [self._changes[device].nbytes for device in devices]:
                record.collects, record.levels, record.held = True, {}, {}
                self.wants_another_run = True
                return {}
        for device, (verdict, _) in verdicts.items():
            self.wants_another_run |= verdict is Verdict.RUN_AGAIN
            if verdict is Verdict.UNDECIDED:
                self._doubts.append(
                    f"Over {MAX_RUNS} runs, chunk rounding moved the public figure for {device} too much to show "
                    "whether it grows. The exact reader can tell: see `python -m leakcheck doctor`."
                )
        return {device: rate for device, (verdict, rate) in verdicts.items() if verdict is Verdict.GROWTH}

    def _verdicts(self, survey: Survey, devices: list[str]) -> dict[str, tuple[Verdict, int]]:
        record, latest = self._record, self._without_exempt(survey)
        if survey.survivors() and (record.held or any(latest[device] for device in devices)):
            totals = resizable.tensor_bytes()
            for device in devices:
                record.held.setdefault(device, []).append(totals[device])
        verdicts = {}
        for device in devices:
            levels = record.levels[device]
            changes = [
                *(later - earlier for earlier, later in zip(levels, levels[1:], strict=False)),
                latest[device],
            ]
            verdicts[device] = confirm(changes, record.held.get(device, ()), self._options.tolerance)
        return verdicts

    def _explain(self, survey: Survey, confirmed: list[str], rates: dict[str, int]) -> None:
        def explanation() -> Explanation:
            return Explanation(survey, self._options, self._to_explain(confirmed, rates))

        self._measure_after(survey.verdict)
        found = explanation()
        if not found.is_acceptable():
            if not self._wait(*_PATIENTLY):
                self._doubts.append(
                    "Another thread kept allocating after the test had ended, so growth cannot be told from its "
                    "work. Stop or join such threads before the check ends."
                )
                return
            self._collect_all(survey)
            found = explanation()
        if not found.is_acceptable():
            found.find_variables(self._resized)
            is_first_sight = bool(rates) and self._record.views is None
            started_empty = not any(map(self._tally.start_level, found.ledgers))
            found.find_views(set() if started_empty else self._record.views)
            if is_first_sight and found.views_seen:  # one more run shows which of them are new
                self._record.views, self.wants_another_run = found.views_seen, True
                return
        # Rounding can add less than the size of the buffers that were there to be replaced.
        rounding = {
            device: self._tally.start_level(device) for device in self._coarse() if device not in rates
        }
        self._findings, self._excused, doubts = found.conclude(rounding)
        self._doubts += doubts
        if not self._options.can_rerun:
            self._doubts += filter(None, map(self._doubt_from_garbage, self._changes))

    def _to_explain(self, confirmed: list[str], rates: dict[str, int]) -> dict[str, Change]:
        changes = {}
        for device, change in self._changes.items():
            if device in rates:
                change = Change(rates[device], exact=False)
            elif device in confirmed:
                continue
            elif self._variable_gain(device) > self._options.tolerance:
                change = Change(self._variable_gain(device), exact=False)
            elif self._old_garbage.get(device) and not self._options.can_rerun:
                change = self._without_credit(device)
            if change.nbytes > self._options.tolerance:
                changes[device] = self._changes[device] = change
        return changes

    def _without_credit(self, device: str) -> Change:
        """Return the change as if garbage from before the check had been collected before the baseline."""
        change = self._changes[device]
        if self._may_be_replaced(device):
            return change
        garbage, freed = self._old_garbage.pop(device), []
        nbytes = change.nbytes + sum(garbage.elements())
        for address, size in change.freed:
            garbage[size] -= 1
            if garbage[size] < 0:
                freed.append((address, size))
        return Change(nbytes, change.exact, change.made, freed)

    def _may_be_replaced(self, device: str) -> bool:
        """A test that replaces a model also leaves old garbage, with a new allocation for each one in it."""
        made = Counter(size for _, size in self._changes[device].made)
        return bool(garbage := self._old_garbage.get(device)) and not garbage - made

    def _doubt_from_garbage(self, device: str) -> str | None:
        change = self._changes[device]
        if self._findings or not (self._may_be_replaced(device) or (not change.exact and change.nbytes < 0)):
            return None
        amount = sum(self._old_garbage[device].elements()) if change.exact else -change.nbytes
        return (
            f"{format_size(amount)} on {device} from before the check was freed as garbage, which could hide a leak "
            "of that size. Call gc.collect() before the check, or use the decorator, which can run the test again."
        )
