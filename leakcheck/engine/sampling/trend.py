"""Telling steady growth from a plateau, a one-off jump and noise."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from leakcheck.reports import model

MIN_RISES = 4
"""Fewer rises than this are what building something once looks like."""
MIN_SAMPLES = MIN_RISES + 1

SURE_RISES = 8  # so many are growth even if they began late in the run
GRACE = 0.15  # a loop is followed by some saving or evaluating; this share of its length is no plateau yet
_WARM_UP = 1 / 4  # so much of a run may go up and down before that counts as filling and emptying
_GIVEN_BACK = 1 / 2  # a holder that gives back this share of its gain is a buffer that is emptied
_SHORT_RISE = 1 / 3  # a few rises within this share of the run are something being built
_SLOWED = 2.5  # growth that slows by this factor is a cache whose misses grow rare; noise gives up to 2
_RESTS = 1.9  # growth in steps has stopped once it has missed nearly two of them


class Trend(NamedTuple):
    """What a series does, and where its rise lies."""

    name: model.Trend
    first: int = 0
    last: int = 0
    """The samples between which to measure the rate. The rise ended at `last`."""
    rises: int = 0

    def slope(self, positions: Sequence[float], values: Sequence[float]) -> float:
        run = positions[self.last] - positions[self.first]
        return (values[self.last] - values[self.first]) / run if run > 0 else 0.0


def trend_of(positions: Sequence[float], values: Sequence[float], *, noise: float = 0) -> Trend:
    """Judge `values`, sampled at rising `positions`. A gain of `noise` or less is none."""
    # What was never given back. Temporaries that a sample happened to catch drop out.
    floor = list(accumulate(reversed(values), min))[::-1]
    if not floor or floor[-1] - floor[0] <= noise:
        return Trend("flat")
    given_back = max(values[index] - floor[index] for index in range(int(len(floor) * _WARM_UP), len(floor)))
    if given_back > (floor[-1] - floor[0]) * _GIVEN_BACK:
        return Trend("flat")  # filled and emptied in turn, and it ended part full

    rises = [index for index in range(1, len(floor)) if floor[index] > floor[index - 1]]
    plateau = Trend("plateau", rises[0] - 1, rises[-1], len(rises))
    if len(rises) < MIN_RISES:
        return plateau
    xs, ys = [positions[index] for index in rises], [floor[index] for index in rises]
    span = xs[-1] - xs[0]
    if span <= 0 or (len(rises) < SURE_RISES and span < (positions[-1] - positions[0]) * _SHORT_RISE):
        return plateau

    one_third, two_thirds = (_between(xs, ys, xs[0] + span * share) for share in (1 / 3, 2 / 3))
    middle, late = two_thirds - one_third, ys[-1] - two_thirds
    if late < middle / _SLOWED or middle + late <= max(noise, 2 * given_back):
        return plateau  # levelling off, as a cache does when misses grow rare
    before, last = ((ys[index] - ys[index - 1]) / (xs[index] - xs[index - 1]) for index in (-2, -1))
    if xs[-1] - xs[-2] > span / 2 and last < before / _SLOWED:
        return plateau  # it stopped somewhere in a long stretch without samples

    smallest_rise = min(floor[index] - floor[index - 1] for index in rises)
    period = smallest_rise / ((middle + late) / (span * 2 / 3))
    longest_rest = max(positions[after - 1] - positions[rise] for rise, after in pairwise(rises))
    if positions[-1] - xs[-1] > max(GRACE * span, _RESTS * period, _RESTS * longest_rest):
        return plateau
    first = min(bisect_left(xs, xs[0] + span / 3), len(rises) - 3)
    return Trend("growing", rises[first], rises[-1], len(rises))


def last_rises(values: Sequence[float]) -> int:
    """Return how many samples in a row, up to the last, were each above the one before."""
    count = 0
    while count + 1 < len(values) and values[-count - 1] > values[-count - 2]:
        count += 1
    return count


def _between(xs: Sequence[float], ys: Sequence[float], x: float) -> float:
    right = max(bisect_left(xs, x), 1)
    return ys[right - 1] + (ys[right] - ys[right - 1]) * (x - xs[right - 1]) / (xs[right] - xs[right - 1])
