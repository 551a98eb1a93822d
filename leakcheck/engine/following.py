"""Follows the public figure over the runs of one test."""

from itertools import pairwise
from typing import NamedTuple

from leakcheck.engine.confirming import MAX_RUNS, Verdict, confirm
from leakcheck.engine.gauge import Gauge
from leakcheck.tf.memory import resizable


class Outcome(NamedTuple):
    rates: dict[str, int]
    """The growth per run, where there is no doubt of it."""
    doubts: list[str]
    wants_another_run: bool


class Follower:
    """It keeps plain data only."""

    def __init__(self) -> None:
        self._levels: dict[str, list[int]] = {}
        self._held: dict[str, list[int]] = {}
        self._collects = False  # whether the test leaves bytes that only a full collection frees

    def add_run(self, gauge: Gauge, devices: list[str]) -> Outcome:
        if self._collects:
            gauge.collect_all()
        verdicts = self._verdicts(gauge, devices)
        is_bad = any(verdict in (Verdict.GROWTH, Verdict.UNDECIDED) for verdict, _ in verdicts.values())
        if is_bad and not self._collects:
            before = [gauge.changes[device].nbytes for device in devices]
            gauge.after(gauge.survey.collect_all)
            if before != [gauge.changes[device].nbytes for device in devices]:
                self._collects, self._levels, self._held = True, {}, {}
                return Outcome({}, [], True)
        return Outcome(
            {device: rate for device, (verdict, rate) in verdicts.items() if verdict is Verdict.GROWTH},
            [_undecided(device) for device, (verdict, _) in verdicts.items() if verdict is Verdict.UNDECIDED],
            any(verdict is Verdict.RUN_AGAIN for verdict, _ in verdicts.values()),
        )

    def _verdicts(self, gauge: Gauge, devices: list[str]) -> dict[str, tuple[Verdict, int]]:
        """Earlier runs count from baseline to baseline, by when what they returned has gone."""
        latest = gauge.less_exempt()
        if (self._held or any(latest[device] for device in devices)) and gauge.survey.survivors():
            totals = resizable.tensor_bytes()
            for device in devices:
                self._held.setdefault(device, []).append(totals[device])
        verdicts = {}
        for device in devices:
            levels = self._levels.setdefault(device, [])
            levels.append(gauge.tally.start_level(device))
            changes = [*(later - earlier for earlier, later in pairwise(levels)), latest[device]]
            verdicts[device] = confirm(changes, self._held.get(device, ()), gauge.tolerance)
        return verdicts


def _undecided(device: str) -> str:
    return (
        f"Over {MAX_RUNS} runs, chunk rounding moved the public figure for {device} too much to show whether "
        "it grows. The exact reader can tell: see `python -m leakcheck doctor`."
    )
