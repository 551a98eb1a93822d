"""A hint is tested by following it."""

import json
from pathlib import Path

import pytest
import tensorflow as tf

from support import true_heap
from support.verdicts import failure

SUPPORT = Path(true_heap.__file__).parent
LEAK = 200_000  # bytes a call; every case keeps more


@pytest.mark.slow
@pytest.mark.skipif(not true_heap.IS_READABLE, reason="it needs glibc")
@pytest.mark.parametrize("memory", ["heap", "device"])
def test_following_each_hint_stops_the_growth(python, memory):
    env = {"PYTHONPATH": str(SUPPORT.parent), "TF_CPU_ALLOCATOR_USE_BFC": str(memory == "device").lower()}
    done = python(SUPPORT / "ways_out.py", memory, env=env)
    assert done.returncode == 0, done.stderr

    def works(hint, advice, rates, retained):
        leaking, *mended = rates
        # A float that is kept counts as 72 B here, and a scalar tensor takes only 680 B on TensorFlow 2.16.
        share = 1 / 8 if advice == ["float(x)"] else 1 / 10
        is_told = all(words in hint for words in advice) and "numpy()" not in hint
        return is_told and leaking > LEAK and max(mended) < leaking * share and retained > leaking / 2

    cases = json.loads(done.stdout)
    assert cases
    assert not (wrong := {name: case for name, case in cases.items() if not works(**case)}), json.dumps(wrong)


@pytest.mark.parametrize(
    ("value", "start"),
    [
        (1.5, "Keep float(x),"),
        (7, "Keep int(x),"),
        ([1.5, 2.5], "Keep only the number"),
        ("text", "Remove it"),
    ],
)
def test_float_is_advised_for_scalars_alone(app, value, start):
    assert failure(lambda: app.KEPT.append(tf.identity(value))).findings[0].hint.startswith(start)
