"""A bound on the number of items excuses more items, and no other growth."""

import collections
import functools
import queue
import types

import numpy as np
import pytest
import tensorflow as tf

import leakcheck
from support.allocations import caught
from support.own_runtime import own_runtime

STATE = types.SimpleNamespace()
in_a_process = own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)


def transitions(make, maxlen, *, is_linked):
    """Return a step that adds a transition. A linked one keeps all that came before it."""
    STATE.replay = collections.deque([None], maxlen=maxlen)
    return lambda: STATE.replay.append(
        types.SimpleNamespace(seen=make(), last=is_linked and STATE.replay[-1])
    )


def array():
    return np.ones(2**16)


def follow(step, count=100):
    tf.ones([2]) * 2
    monitor = leakcheck.Monitor(warmup=0)
    for _ in range(count):
        step()
        monitor.step()
    return monitor.report()


@in_a_process
def test_a_full_buffer_that_keeps_growing_fails_a_long_run():
    for make in (array, lambda: tf.random.normal([64])):
        (finding,) = follow(transitions(make, 4, is_linked=True)).failures
        assert finding.holder == f"{__name__}.STATE.replay" and "maxlen=4 limits how many" in finding.notes[0]
        for maxlen in (4, 90):
            assert not follow(transitions(make, maxlen, is_linked=False)).failed


@in_a_process
def test_a_filling_buffer_passes_and_says_whether_the_memory_will_last():
    report = follow(transitions(array, 2**31, is_linked=False))
    (finding,) = report.findings
    assert (finding.kind, "When it is full, it will have about" in finding.notes[0]) == ("live", True)
    assert "the memory runs out" in str(report)
    assert "the memory runs out" not in str(follow(transitions(array, 200, is_linked=False)))

    STATE.queue, STATE.cached = queue.Queue(200), functools.lru_cache(200)(lambda _: array())
    report = follow(lambda: STATE.queue.put(STATE.cached(STATE.queue.qsize()) + 1))
    assert [finding.kind for finding in report.findings] == ["live", "live"]


@in_a_process
def test_a_full_buffer_that_keeps_growing_fails_a_test():
    check = leakcheck.assert_no_host_growth
    (finding,) = caught(check(transitions(array, 1, is_linked=True))).failures
    assert finding.holder == f"{__name__}.STATE.replay"
    for maxlen in (1, 3, 100):
        check(transitions(array, maxlen, is_linked=False))()

    STATE.agents = collections.deque([types.SimpleNamespace(log=[])], maxlen=2)
    with pytest.raises(leakcheck.LeakError, match=r"STATE\.agents"), check():
        STATE.agents[0].log.append(array())
    with check():
        STATE.agents.append(types.SimpleNamespace(log=[array()]))
