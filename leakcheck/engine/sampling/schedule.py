"""When the next sample of a long run is due."""

from collections.abc import Callable
from typing import NamedTuple

from leakcheck.engine.sampling.trend import MIN_SAMPLES
from leakcheck.unpatched import time

_CLOSEST = 1.03  # samples are at least this factor apart, so a run of weeks keeps a few hundred
_FULL_SEARCH_FACTOR, _FULL_SEARCH_SHARE = 2.5, 0.005  # it costs some thirty ordinary samples
_CROWD = 5000  # a sample costs as much as there are objects, and above this many it would swamp a fast loop
_CROWDED_FACTOR = 3.0
_HURRIED_FACTOR = 1.04  # gives a rise that begins in the last third of a run enough samples to be judged


class Pace(NamedTuple):
    """How often one kind of run is sampled."""

    factor: float
    """A sample is due when the run has got longer by this factor."""
    share: float
    """Also when it would take less than this share of the time since the last."""
    share_while_rising: float
    settles: bool = False
    """Whether every sample first collects garbage and waits for devices, and then finds every holder."""
    spare: int = 0
    """How many samples, in the whole run, may come early to follow a rise that begins late."""


EVERY_CALL = Pace(factor=1.0, share=1.0, share_while_rising=1.0, settles=True)
STEPS = Pace(factor=1.5, share=0.002, share_while_rising=0.004, spare=14)  # cheap enough to leave on
SECONDS = Pace(factor=1.3, share=0.008, share_while_rising=0.02)  # a run made to find a leak may cost more


class Cost:
    """When a kind of sample was last taken, and how long it took."""

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self._now = now
        self._clock = self._seconds = self._ended = 0.0

    def note(self, clock: float, seconds: float) -> None:
        self._clock, self._seconds, self._ended = clock, seconds, self._now()

    def is_due(self, clock: float, factor: float, share: float) -> bool:
        return clock >= self._clock * factor or (
            clock >= self._clock * _CLOSEST and (self._now() - self._ended) * share >= self._seconds
        )


class Schedule:
    """Thins samples out as a run gets longer, and takes more of them while something rises."""

    def __init__(self, pace: Pace, now: Callable[[], float] = time.perf_counter) -> None:
        self.sample_cost, self.full_search_cost = Cost(now), Cost(now)
        self._pace, self._spare = pace, pace.spare
        self._factor, self._share, self._objects = pace.factor, pace.share, 0

    def is_due(self, clock: float) -> bool:
        return self.sample_cost.is_due(clock, self._factor, self._share)

    def is_full_search_due(self, clock: float) -> bool:
        return self.full_search_cost.is_due(clock, _FULL_SEARCH_FACTOR, _FULL_SEARCH_SHARE)

    def adapt(self, samples: int, objects: int, *, has_begun_to_rise: bool) -> None:
        """Set the pace by what the last sample saw."""
        pace, is_hurried = self._pace, has_begun_to_rise and self._spare > 0
        self._share = pace.share_while_rising if objects > self._objects else pace.share
        self._factor = _HURRIED_FACTOR if is_hurried else pace.factor
        if objects > _CROWD and samples > MIN_SAMPLES:
            self._factor = _CROWDED_FACTOR
        self._objects, self._spare = objects, self._spare - is_hurried
