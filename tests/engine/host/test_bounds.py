"""A bound on the number of items excuses more items, and no other growth."""

import collections
import functools
import itertools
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


def follow(step, count=100, **options):
    tf.ones([2]) * 2
    monitor = leakcheck.Monitor(warmup=0, **options)
    for _ in range(count):
        step()
        monitor.step()
    return monitor.report()


@pytest.mark.slow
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


@pytest.mark.slow
@in_a_process
def test_a_full_buffer_that_keeps_growing_fails_a_test():
    check = leakcheck.assert_no_host_growth
    (finding,) = caught(check(transitions(array, 1, is_linked=True))).failures
    assert finding.holder == f"{__name__}.STATE.replay"
    for maxlen in (1, 3, 100):
        check(transitions(array, maxlen, is_linked=False))()

    STATE.slots = collections.deque([None] * 500, maxlen=500)
    check(lambda: STATE.slots.append(array()))()
    assert not follow(lambda: STATE.slots.append(array())).failed

    STATE.agents = collections.deque([types.SimpleNamespace(log=[])], maxlen=2)
    with pytest.raises(leakcheck.LeakError, match=r"STATE\.agents"), check():
        STATE.agents[0].log.append(array())
    with check():
        STATE.agents.append(types.SimpleNamespace(log=[array()]))


@in_a_process
def test_a_full_buffer_of_items_that_get_larger_by_chance_passes():
    sizes = iter(range(2**16, 2**30, 2**17))
    leakcheck.assert_no_host_growth(transitions(lambda: np.ones(next(sizes)), 1, is_linked=False))()

    def add():
        STATE.newest = np.ones(next(sizes))
        STATE.replay.append(STATE.newest)

    STATE.replay = collections.deque([array(), array(), array()], maxlen=3)
    leakcheck.assert_no_host_growth(ignore="*STATE.newest*")(add)()


@pytest.mark.slow
@in_a_process
def test_a_bounded_or_ignored_holder_hides_no_other_holder_of_the_same_objects():
    def step(empties=False):
        STATE.recent.append(newest := array())
        STATE.newest = newest
        STATE.episode.append({"seen": newest})
        if empties and len(STATE.episode) == 7:
            STATE.episode.clear()

    episode, check = f"{__name__}.STATE.episode", leakcheck.assert_no_host_growth
    for recent, options in ((collections.deque(maxlen=5000), {}), ([], {"ignore": "*STATE.recent*"})):
        STATE.recent, STATE.episode = recent, []
        assert not follow(lambda: step(empties=True), **options).failed
        (finding,) = follow(step, **options).failures
        assert finding.holder == episode and "STATE.recent[" in finding.other_holders[0]
        assert [finding.holder for finding in caught(check(**options)(step)).failures] == [episode]
        with pytest.raises(leakcheck.LeakError, match=r"STATE\.episode"), check(**options):
            step()
            del STATE.newest
        check(**options)(lambda: step() or STATE.episode.clear())()


@in_a_process
def test_a_bound_is_that_of_the_container_which_grows():
    numbers = itertools.count()
    STATE.history = functools.lru_cache(1000)(lambda user: [])
    (finding,) = follow(lambda: STATE.history(next(numbers).bit_length()).append(array()), 300).failures
    assert "maxsize=1000 limits how many" in finding.notes[0]

    STATE.buckets = collections.defaultdict(lambda: collections.deque(maxlen=300))
    assert not follow(lambda: STATE.buckets[next(numbers) % 20].append(array()), 300).failed
    assert follow(lambda: STATE.buckets[next(numbers) // 2].append(array())).failed
