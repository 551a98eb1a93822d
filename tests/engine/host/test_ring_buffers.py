"""A full buffer frees an older block for each new one. The hooks see only the new one."""

import collections
import sys
import types

import numpy as np
import pytest
import tensorflow as tf

import leakcheck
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
