"""Decides from the changes of several runs whether a test needs another one.

An allocator may serve a request from a chunk of up to twice its size, and `get_memory_info` counts whole chunks.
When a test replaces a native buffer, that count can go up or down, often by far more than a leak would add.
Several runs tell the two apart. Rounding is bounded, so the count soon returns to an earlier level. A leak keeps
it climbing.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate, takewhile

MAX_RUNS = 24
"""Enough to compare the first third of the runs with the last, where nothing else decides."""
QUIET_RUNS = 2
"""One quiet run proves nothing: an allocator misses some leaks on some calls, and a drop can hide one."""
QUIET_RUNS_AFTER_A_RISE = 4
"""The CPU's allocator misses a constant about one time in four, and so four times in a row in under 1% of tests."""

_RISES = 9  # rounding goes up about as often as down, so this many rises with no fall are no accident
_RETURNS = 2  # a leak and the rounding may cancel out once
_REPEATS = 3  # so many equal gains in a row are a leak
_LONGEST_PERIOD = 4  # of buffers that take turns in a few chunks


class Ruling(Enum):
    """What the runs so far say about a test."""

    CLEAN = auto()
    GROWTH = auto()
    RUN_AGAIN = auto()
    UNDECIDED = auto()


def judge_reruns(changes: Sequence[int], tolerance: int = 0) -> tuple[Ruling, int]:
    """Judge the changes of a figure that counts whole chunks. Return the verdict so far, and the growth per run."""
    levels = [0, *accumulate(changes)]
    if (even := _exact_rate(levels)) is not None:
        return (Ruling.GROWTH if even > tolerance else Ruling.CLEAN), even
    since_a_fall = list(takewhile(lambda change: change >= 0, reversed(changes)))
    rises = sum(change > tolerance for change in since_a_fall)
    if rises >= _RISES and (rate := sum(since_a_fall) // len(since_a_fall)) > tolerance:
        return Ruling.GROWTH, rate
    quiet = len(list(takewhile(lambda change: 0 <= change <= tolerance, reversed(changes))))
    returns = sum(level in levels[:run] for run, level in enumerate(levels) if run and changes[run - 1])
    if returns >= _RETURNS or quiet == len(changes) or quiet >= QUIET_RUNS_AFTER_A_RISE + rises:
        return Ruling.CLEAN, 0
    mean = levels[-1] // len(changes)
    if len(changes) < MAX_RUNS:
        return Ruling.RUN_AGAIN, mean
    excess = [level - run * tolerance for run, level in enumerate(levels)]
    first, last = excess[1 : MAX_RUNS // 3 + 1], excess[-(MAX_RUNS // 3) :]
    if min(last) > max(first):
        return Ruling.GROWTH, max(mean, tolerance + 1)
    return (Ruling.CLEAN if max(last) < min(first) else Ruling.UNDECIDED), mean


def _exact_rate(levels: list[int]) -> int | None:
    """Return the growth per run, if the latest levels repeat a pattern that climbs evenly."""
    for period in range(1, _LONGEST_PERIOD + 1):
        wanted = max(_REPEATS, 2 * period)
        climbs = [later - earlier for earlier, later in zip(levels, levels[period:], strict=False)][-wanted:]
        if len(climbs) == wanted and len(set(climbs)) == 1 and climbs[0] > 0:
            return -(-climbs[0] // period)
    return None
