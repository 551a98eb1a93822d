"""The check that allocators do not grow."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from leakcheck.engine import drops
from leakcheck.engine.explaining import Explanation
from leakcheck.engine.following import Follower
from leakcheck.engine.gauge import Gauge
from leakcheck.engine.options import Options
from leakcheck.engine.survey import Survey
from leakcheck.report import DeviceUsage, Finding, ReportData, Unmeasured
from leakcheck.tf.memory.reading import Change
from leakcheck.tf.memory.tally import Tally

_RESTLESS = (
    "Another thread kept allocating after the test had ended, so growth cannot be told from its work. "
    "Stop or join such threads before the check ends."
)


@dataclass
class _Record:
    """What the runs of one call tell the next."""

    runs: int = 0
    repeated: bool = False
    """Whether a run has been done again because something older was freed during it."""
    follower: Follower = field(default_factory=Follower)
    views: set[int] | None = None
    """The buffers that views kept after an earlier run."""


class GrowthProbe:
    def __init__(self, options: Options, history: list[Any]) -> None:
        self.wants_another_run = False
        self._options = options
        if not any(isinstance(entry, _Record) for entry in history):
            history.append(_Record())
        self._record: _Record = next(entry for entry in history if isinstance(entry, _Record))
        self._is_warming_up = options.can_rerun and self._record.runs < options.warmup
        self._record.runs += 1
        self._followed: list[str] = []  # the devices that one run cannot judge
        self._rates: dict[str, int] = {}
        self._findings: list[Finding] = []
        self._excused: list[Finding] = []
        self._doubts: list[str] = []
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
        gauge = Gauge(self._tally, survey, self._options.tolerance)
        gauge.settle_briefly()
        if self._is_warming_up:
            self.wants_another_run = _left_something(gauge)
        elif self._options.can_rerun:
            self._judge_among_runs(gauge)
        else:
            self._judge_alone(gauge)
        return ReportData(
            "",
            tuple(self._findings),
            tuple(self._excused),
            tuple(Unmeasured("", reason) for reason in (*self._tally.gaps, *self._doubts)),
            tuple(
                DeviceUsage(device, "exact" if change.exact else "public", change.nbytes)
                for device, change in self._changes(gauge).items()
            ),
        )

    def _judge_among_runs(self, gauge: Gauge) -> None:
        record = self._record
        self._followed = gauge.coarse()
        if self._followed:
            self._rates, self._doubts, self.wants_another_run = record.follower.add_run(gauge, self._followed)
        if self._rates or any(device not in self._followed for device in gauge.grown()):
            self._explain(gauge)
        if self._has_failed():
            self.wants_another_run = False
        elif not record.repeated and any(
            gauge.may_hide_growth(device) or (device in gauge.old_garbage and change.made)
            for device, change in gauge.changes.items()
            if device not in self._followed
        ):
            record.repeated = self.wants_another_run = True

    def _judge_alone(self, gauge: Gauge) -> None:
        grown = gauge.grown()
        if grown or gauge.old_garbage:
            self._explain(gauge)
        if not (self._has_failed() or self._doubts):
            doubts = (drops.doubt(gauge, device, had_grown=device in grown) for device in gauge.changes)
            self._doubts += filter(None, doubts)

    def _has_failed(self) -> bool:
        return any(finding.kind in ("growth", "leak") for finding in self._findings)

    def _changes(self, gauge: Gauge) -> dict[str, Change]:
        """Return the best knowledge of each device's growth in one run."""
        changes = dict(gauge.changes)
        for device in changes:
            if device in self._rates:
                changes[device] = Change(self._rates[device], exact=False)
            elif gauge.variable_gain(device) > gauge.tolerance:
                changes[device] = Change(gauge.variable_gain(device), exact=False)
            elif not self._options.can_rerun:
                changes[device] = drops.without_old_garbage(gauge, device)
        return changes

    def _explanation(self, gauge: Gauge) -> Explanation:
        grown = {
            device: change
            for device, change in self._changes(gauge).items()
            if change.nbytes > gauge.tolerance and (device in self._rates or device not in self._followed)
        }
        return Explanation(gauge.survey, self._options, grown)

    def _explain(self, gauge: Gauge) -> None:
        gauge.after(gauge.survey.verdict)
        found = self._explanation(gauge)
        if not found.is_acceptable():
            if not gauge.wait_patiently():
                self._doubts.append(_RESTLESS)
                return
            gauge.collect_all()
            found = self._explanation(gauge)
        if not found.is_acceptable():
            found.find_variables(gauge.resized)
            started_empty = not any(map(self._tally.start_level, found.ledgers))
            found.find_views(set() if started_empty else self._record.views)
            if self._rates and found.views_seen and self._record.views is None:
                self._record.views = found.views_seen  # one more run shows which of them are new
                self.wants_another_run = True
                return
        # Rounding adds less than the size of the buffers that were there to be replaced.
        rounding = {d: self._tally.start_level(d) for d in gauge.coarse() if d not in self._rates}
        self._findings, self._excused, doubts = found.conclude(rounding)
        self._doubts += doubts


def _left_something(gauge: Gauge) -> bool:
    if any(map(gauge.may_hide_growth, gauge.changes)):
        return True
    if not gauge.grown():
        return False
    return max([*gauge.less_exempt().values(), *map(gauge.variable_gain, gauge.changes)]) > gauge.tolerance
