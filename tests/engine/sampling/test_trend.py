import math
import random

import pytest

from leakcheck.engine.sampling.trend import trend_of

EVERY = list(range(0, 1001, 25))
SPARSE = [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 400, 600, 800, 1000]

SHAPES = {
    "steady": ("growing", lambda x: 3 * x),
    "steady after a large start": ("growing", lambda x: 10**6 * (x > 0) + x),
    "once an epoch": ("growing", lambda x: 50 * (x // 140)),
    "faster and faster": ("growing", lambda x: x * x),
    "steady, then a short evaluation": ("growing", lambda x: min(x, 930)),
    "a bounded buffer": ("plateau", lambda x: min(x, 300)),
    "a bounded buffer that fills late": ("plateau", lambda x: min(x, 750)),
    "a cache whose misses grow rare": ("plateau", lambda x: round(500 * (1 - math.exp(-x / 200)))),
    "built once": ("plateau", lambda x: 40 * (x > 500)),
    "built in three parts": ("plateau", lambda x: (x > 10) + (x > 500) + (x > 990)),
    "constant": ("flat", lambda x: 7),
    "shrinking": ("flat", lambda x: 1000 - x),
    "emptied every epoch": ("flat", lambda x: x % 340),
    "emptied once": ("flat", lambda x: x % 510),
}


@pytest.mark.parametrize("positions", [EVERY, SPARSE], ids=["every", "sparse"])
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(shape, positions):
    expected, value_at = SHAPES[shape]
    assert trend_of(positions, [value_at(x) for x in positions]).name == expected


def test_the_rate_leaves_out_the_start():
    values = [10**6 * (x > 0) + 3 * x for x in SPARSE]
    assert trend_of(SPARSE, values).slope(SPARSE, values) == 3


def test_growth_that_starts_late_counts_once_it_is_sustained():
    assert trend_of(EVERY, [max(x - 750, 0) for x in EVERY]).name == "growing"
    assert trend_of(EVERY, [max(x - 875, 0) for x in EVERY]).name == "plateau"


def test_a_buffer_that_fills_between_two_distant_samples_is_a_plateau():
    positions = [0, 1, 2, 4, 8, 16, 32, 10_000]
    assert trend_of(positions, [min(x, 100) for x in positions]).name == "plateau"
    assert trend_of(positions, positions).name == "growing"


def test_a_plateau_says_where_it_began():
    assert EVERY[trend_of(EVERY, [min(x, 300) for x in EVERY]).last] == 300


def test_a_gain_within_the_noise_is_flat():
    assert trend_of(EVERY, EVERY, noise=1000).name == "flat"


@pytest.mark.parametrize("count", range(5))
def test_too_few_samples_never_show_growth(count):
    assert trend_of(range(count), range(count)).name != "growing"


@pytest.mark.parametrize("positions", [EVERY, SPARSE], ids=["every", "sparse"])
def test_temporaries_neither_make_nor_hide_growth(positions):
    for seed in range(1000):
        dice = random.Random(seed)
        noise = [dice.randrange(30) for _ in positions]
        assert trend_of(positions, noise).name != "growing"
        assert trend_of(positions, [x + n for x, n in zip(positions, noise, strict=True)]).name == "growing"
