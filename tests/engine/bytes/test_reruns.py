import itertools
import random

import pytest

from leakcheck.engine.bytes.reruns import MAX_RUNS, Ruling, judge_reruns


def judge(changes, tolerance=0):
    """Return the verdict, the growth per run and the number of runs that it took."""
    changes = list(itertools.islice(changes, MAX_RUNS))
    for runs in range(1, MAX_RUNS + 1):
        verdict, rate = judge_reruns(changes[:runs], tolerance)
        if verdict is not Ruling.RUN_AGAIN:
            return verdict, rate, runs
    pytest.fail("no verdict")


def rounding(seed, leak=0, holes=1000):
    """The changes when each run puts a buffer in some hole, with up to 1 MB to spare."""
    rng = random.Random(seed)
    spare = [256 * rng.randrange(4000) for _ in range(holes)]
    levels = [rng.choice(spare) + run * leak for run in range(MAX_RUNS + 1)]
    return [later - earlier for earlier, later in itertools.pairwise(levels)]


def test_a_run_that_changes_nothing_is_enough():
    assert judge([0]) == (Ruling.CLEAN, 0, 1)


def test_the_same_gain_three_times_is_growth():
    assert judge(itertools.repeat(256)) == (Ruling.GROWTH, 256, 3)


def test_a_buffer_that_swaps_between_two_chunks_is_clean_and_hides_nothing():
    assert judge(itertools.cycle([961_000, -961_000])) == (Ruling.CLEAN, 0, 3)
    assert judge(itertools.cycle([961_256, -960_744])) == (Ruling.GROWTH, 256, 5)


def test_a_gain_that_stops_is_clean():
    assert judge(itertools.chain([4096, 512], itertools.repeat(0)))[0] is Ruling.CLEAN


def test_a_leak_that_shows_on_most_runs_is_growth():
    assert judge(itertools.cycle([4096, 4096, 0, 4096, 0]))[0] is Ruling.GROWTH


def test_tolerance_is_per_run():
    assert judge(itertools.repeat(256), tolerance=256)[0] is Ruling.CLEAN
    assert judge(itertools.repeat(512), tolerance=256)[0] is Ruling.GROWTH


@pytest.mark.parametrize("holes", [3, 10, 1000])
def test_rounding_alone_is_never_growth_and_never_hides_a_large_leak(holes):
    assert Ruling.GROWTH not in {judge(rounding(seed, 0, holes))[0] for seed in range(200)}
    assert {judge(rounding(seed, 300_001, holes))[0] for seed in range(200)} == {Ruling.GROWTH}


def test_a_leak_lost_in_rounding_is_not_called_clean():
    assert Ruling.CLEAN not in {judge(rounding(seed, leak=1001))[0] for seed in range(200)}
