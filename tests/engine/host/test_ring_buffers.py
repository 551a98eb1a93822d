"""A full buffer frees an older block for each new one. The hooks see only the new one."""

import collections
import sys
import types
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import leakcheck
from leakcheck.engine.host.steady import stays_level
from support.allocations import caught
from support.own_runtime import own_runtime

STATE = types.SimpleNamespace()
SLOTS = 150


def ring(sort, floats):
    """Return a step that adds an element to a full buffer, and drops the oldest unless it `leaks`."""
    if sort == "queue":
        queue = tf.queue.FIFOQueue(1000, [tf.float32])
        add, drop = lambda: queue.enqueue(tf.fill([floats], 1.5)), queue.dequeue
    else:
        STATE.ring = collections.deque()
        make = np.full if sort == "arrays" else tf.fill
        add, drop = lambda: STATE.ring.append(make([floats], 1.5)), STATE.ring.popleft
    for _ in range(SLOTS):
        add()

    def step(leaks=False):
        add()
        if not leaks:
            drop()

    return step


@pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc's totals")
@pytest.mark.parametrize(("sort", "floats"), [("arrays", 2**13), ("tensors", 2**17), ("queue", 2**15)])
@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
def test_a_full_buffer_passes_until_it_stops_dropping(sort, floats):
    step, holder = ring(sort, floats), "<tensors>" if sort == "queue" else f"{__name__}.STATE.ring"
    leakcheck.assert_no_host_growth(step)()
    with leakcheck.Monitor(warmup=0, host=True) as monitor:
        for _ in range(SLOTS // 2):
            step()
            monitor.step()
    failures = caught(leakcheck.assert_no_host_growth(lambda: step(leaks=True))).failures
    assert [finding.holder for finding in failures] == [holder]


@pytest.mark.parametrize(
    ("changes", "is_level", "is_in_doubt"),
    [
        ([1, -3], True, False),
        ([1, -3, 0, 900, 2, 0, -4, 1], True, False),
        ([40, 55], False, False),
        ([-5, -190], True, True),
        ([870, -5], False, True),
        ([-175, -1, -18, -67, -45, -23, -50, 4193], True, True),
        ([-20, 60, 15, 70, -5, 45, 10, 90], False, True),
    ],
)
def test_a_noisy_total_excuses_nothing_after_only_two_runs(changes, is_level, is_in_doubt):
    assert stays_level(changes, 40) == (is_level, is_in_doubt)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs glibc's totals")
@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
def test_a_small_leak_beside_noisy_work_is_not_passed_off_as_a_full_buffer():
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Conv1D(4, 3)])
    queue = tf.queue.FIFOQueue(1000, [tf.float32])

    def step():
        model.predict(np.ones((1, 8, 3), "float32"), verbose=0)
        queue.enqueue(tf.fill([2**13], 1.5))

    # Which of the two it is depends on how noisy the heap's total is.
    with (
        warnings.catch_warnings(),
        pytest.raises((leakcheck.LeakError, leakcheck.NotMeasuredWarning), match="<tensors>"),
    ):
        warnings.simplefilter("error", leakcheck.NotMeasuredWarning)
        leakcheck.assert_no_host_growth(repeat=9)(step)()
