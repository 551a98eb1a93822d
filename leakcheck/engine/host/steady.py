"""Tells steady growth from what is built once, given the change in each of a few runs."""

from collections.abc import Sequence

FEWEST_RUNS = 2
"""One change alone could be something that was built late."""
MOST_RUNS = 8
"""Where growth comes and goes, so many runs decide."""


def steady_rate(changes: Sequence[int]) -> int:
    """Return the growth per run that goes on: the least, or over many runs that of the slower half."""
    if len(changes) < FEWEST_RUNS:
        return 0
    if len(changes) < MOST_RUNS or (min(changes) > 0 and max(changes) < 2 * min(changes)):
        return max(min(changes), 0)
    half = len(changes) // 2
    rate = min(sum(changes[:half]) // half, sum(changes[-half:]) // half)
    is_on_most_runs = 2 * sum(2 * change >= rate for change in changes) >= len(changes)
    return rate if rate > 0 and is_on_most_runs else max(min(changes), 0)


def stays_level(changes: Sequence[int], rate: int) -> tuple[bool, bool]:
    """Return whether a noisy total does not gain `rate` a run, and whether its changes leave that in doubt.

    Over the most runs, one outlier is forgiven, as when a table doubles.
    """
    forgiven = len(changes) // MOST_RUNS
    rises, moves = sum(2 * each >= rate for each in changes), sum(2 * abs(each) >= rate for each in changes)
    return rises <= forgiven, moves > forgiven and rises < len(changes)
