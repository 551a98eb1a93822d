"""Tells steady growth from chunk rounding, given the public figure's change in each of several runs.

An allocator may serve a request from a chunk of up to twice its size. So a test that replaces a buffer moves
the figure either way, often by far more than a leak would. But rounding is bounded and soon repeats itself,
and a leak never brings a level back.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate, pairwise

MAX_RUNS = 24
_RISES = 9
_RETURNS = 2
_REPEATS = 3
_LONGEST_PERIOD = 4


class Verdict(Enum):
    CLEAN = auto()
    GROWTH = auto()
    RUN_AGAIN = auto()
    UNDECIDED = auto()


def confirm(changes: Sequence[int], held: Sequence[int] = (), tolerance: int = 0) -> tuple[Verdict, int]:
    """Return the verdict so far, and the growth per run.

    `held` is the size of all Python tensors after each of the latest runs: one can grow within its chunk.
    """
    levels = [0, *accumulate(changes)]
    gains = [later - earlier for earlier, later in pairwise(held)]
    if len(gains) >= _REPEATS and min(gains[-_REPEATS:]) > tolerance:
        return Verdict.GROWTH, gains[-1]
    if (rate := _exact_rate(levels)) is not None:
        return (Verdict.GROWTH if rate > tolerance else Verdict.CLEAN), rate
    if len(changes) >= _RISES and min(changes[-_RISES:]) > tolerance:
        return Verdict.GROWTH, sum(changes[-_RISES:]) // _RISES
    mean = levels[-1] // len(changes)
    if not gains or gains[-1] <= tolerance:
        returns = len(levels) - len(set(levels))
        if returns >= _RETURNS or all(0 <= change <= tolerance for change in changes):
            return Verdict.CLEAN, 0
        if len(changes) >= _RISES and max(changes[-_RISES:]) <= tolerance:
            return Verdict.CLEAN, 0
    if len(changes) < MAX_RUNS:
        return Verdict.RUN_AGAIN, mean
    excess = [level - run * tolerance for run, level in enumerate(levels)]
    first, last = excess[1 : MAX_RUNS // 3 + 1], excess[-(MAX_RUNS // 3) :]
    if min(last) > max(first):
        return Verdict.GROWTH, max(mean, tolerance + 1)
    return (Verdict.CLEAN if max(last) < min(first) else Verdict.UNDECIDED), mean


def _exact_rate(levels: list[int]) -> int | None:
    """Return the growth per run, if the latest levels repeat a pattern that climbs evenly."""
    for period in range(1, _LONGEST_PERIOD + 1):
        wanted = max(_REPEATS, 2 * period)
        climbs = [later - earlier for earlier, later in zip(levels, levels[period:], strict=False)][-wanted:]
        if len(climbs) == wanted and len(set(climbs)) == 1 and climbs[0] > 0:
            return -(-climbs[0] // period)
    return None
