"""The growth of each device at the end of one run, brought up to date after each step of settling."""

from collections import Counter
from collections.abc import Callable

from leakcheck.engine.ledger import Ledger
from leakcheck.engine.survey import Survey
from leakcheck.heap.own import Own
from leakcheck.heap.search import Level, Scope, search
from leakcheck.tf.memory import settling
from leakcheck.tf.memory.footprints import footprints
from leakcheck.tf.memory.reading import Change
from leakcheck.tf.memory.tally import Tally
from leakcheck.unpatched import gc

# Seconds: how long the allocators must stand still, and how long to wait for that.
_BRIEFLY = (0.001, 0.02)
_PATIENTLY = (0.1, 1.0)
_AFTER_COLLECTING = (0.01, 0.2)


class Gauge(Own):
    """Each step costs more than the last, and does nothing unless bytes still seem to have grown."""

    def __init__(self, tally: Tally, survey: Survey, tolerance: int) -> None:
        tally.select()
        self.tally = tally
        self.survey = survey
        self.tolerance = tolerance
        self.resized = tally.resized()
        self.old_garbage: dict[str, Counter[int]] = {}
        """The sizes of the allocations from before the run that only our own full collections freed."""
        self._no_garbage = False
        self._measure()

    def variable_gain(self, device: str) -> int:
        return sum(size.nbytes for size in self.resized if size.device == device)

    def grown(self) -> list[str]:
        amounts = {d: max(change.nbytes, self.variable_gain(d)) for d, change in self.changes.items()}
        return [device for device, nbytes in amounts.items() if nbytes > self.tolerance]

    def coarse(self) -> list[str]:
        """Return the devices whose figure may have moved, or stood still, through chunk rounding alone."""
        meters = (meter for meter in self.tally.meters if meter.is_coarse)
        devices = (meter.device for meter in meters if self.tally.start_level(meter.device))
        return [device for device in devices if self.variable_gain(device) <= self.tolerance]

    def may_hide_growth(self, device: str) -> bool:
        """Whether older bytes were freed, which would cover up a leak that is no larger."""
        change = self.changes[device]
        if not change.freed:
            return change.nbytes < 0
        more, fewer = change.sizes()
        return bool(fewer) and sum(more.elements()) > self.tolerance

    def less_exempt(self) -> dict[str, int]:
        """Return each device's growth, less what the test returned or bound where that is cheap to tell."""
        survey = self.survey
        ledgers = [Ledger(device, change) for device, change in self.changes.items()]
        if self.grown() and survey.mark.watermark and (survivors := survey.survivors()):
            forest = search(survivors, survey.tracer.query(whole_heap=False), Scope.LOCAL, survey.mark)
            exempt = footprints(forest.objects[n] for n in forest.targets if forest.levels[n] == Level.EXEMPT)
            for ledger in ledgers:
                ledger.claim(exempt.known)
        return {ledger.device: ledger.left for ledger in ledgers}

    def settle_briefly(self) -> None:
        """Free the test's own garbage, and give TensorFlow's workers a moment."""
        if self._is_unsettled():
            self.after(self.survey.collect)
        if self._is_unsettled():
            self._wait(*_BRIEFLY, until=lambda: not self._is_unsettled())
        else:
            settling.mark_at_rest(self.tally.meters)

    def wait_patiently(self) -> bool:
        """Return False if the allocators never come to rest."""
        return self._wait(*_PATIENTLY, until=lambda: not self.grown())

    def collect_all(self) -> None:
        for _ in range(2):  # a finalizer may let go of another cycle
            if self.grown() and not self._no_garbage:
                self.after(self.survey.collect_all)

    def after(self, action: Callable[[], object]) -> None:
        """Measure again after `action`, which may run a full collection."""
        before, earlier = self.changes, gc.get_stats()[2]
        action()
        self._measure()
        if (later := gc.get_stats()[2])["collections"] != earlier["collections"]:
            self._no_garbage = later["collected"] == earlier["collected"]
            self._wait(*_AFTER_COLLECTING, until=lambda: False)
            for device, change in self.changes.items():
                if freed := set(change.freed).difference(before[device].freed):
                    self.old_garbage.setdefault(device, Counter()).update(size for _, size in freed)

    def _is_unsettled(self) -> bool:
        return bool(self.grown()) or any(c.made and self.may_hide_growth(d) for d, c in self.changes.items())

    def _measure(self) -> None:
        settling.drain(self.tally.meters)
        self.changes: dict[str, Change] = self.tally.changes()

    def _wait(self, quiet: float, limit: float, until: Callable[[], bool]) -> bool:
        def is_done() -> bool:
            self.changes = self.tally.changes()
            return until()

        is_at_rest = settling.wait(self.tally.meters, quiet, limit, is_done)
        self.changes = self.tally.changes()
        return is_at_rest
