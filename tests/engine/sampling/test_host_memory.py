"""Monitor on memory that is not tensors: each leak beside the growth that looks like it and is none."""

import collections
import ctypes
import gc
import mmap
import sys
import types

import numpy as np
import pytest
import tensorflow as tf

import leakcheck
from support.own_runtime import own_runtime

KEPT, STATE = [], types.SimpleNamespace()
in_a_process = own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs the hooks or /proc")


def follow(step, count=60, **options):
    tf.ones([2]) * 2
    monitor = leakcheck.Monitor(warmup=0, **options)
    for number in range(count):
        step(number)
        monitor.step()
    return monitor.report()


def rows():
    return np.ones(2**17)  # 1 MiB


@in_a_process
def test_two_leaks_behind_one_table_are_two_findings_and_the_tables_fingerprint_excuses_both():
    def handler():
        seen = []
        return lambda: seen.append(tf.ones([4]) * 2)

    def step(number):
        STATE.routes["log"]()
        STATE.routes["score"].cache[number] = rows()

    STATE.routes = {"log": handler(), "score": types.SimpleNamespace(cache={})}
    report = follow(step, 30)
    table = f"{__name__}.STATE.routes"
    assert [f.holder for f in report.failures] == [
        f"{table}['score'].cache",
        f"{table}['log'].<closure seen>",
    ]
    assert report.failures[0].retained == pytest.approx(30 * 2**20, rel=0.05)
    assert report.accounts[0].shares[0].name == report.failures[0].holder
    assert not follow(step, 30, ignore=leakcheck.reports.model.fingerprint_of(table)).failed


@in_a_process
def test_loading_emptying_filling_and_bounded_buffers_pass():
    def load():
        KEPT.append(rows())
        monitor.step()

    def train(number):
        STATE.epoch = [*STATE.epoch, rows()] if number % 7 else []
        STATE.table[number] = 1
        STATE.recent.append(rows())
        STATE.losses.append(number / 3)
        monitor.step()

    tf.ones([2]) * 2
    STATE.epoch, STATE.losses, STATE.recent = [], [], collections.deque(maxlen=500)
    STATE.table = np.zeros((100, 2**17))
    monitor = leakcheck.Monitor(warmup=0)
    for _ in range(15):
        load()
    for number in range(100):
        train(number)
    report = monitor.report()
    notes = {finding.holder.rpartition(".")[2]: finding.notes[0] for finding in report.findings}
    assert (report.failed, report.unmeasured) == (False, ())
    assert "while load() was running" in notes["KEPT"] and "maxlen=500" in notes["recent"]


@pytest.mark.slow
@on_linux
@in_a_process
def test_a_native_cause_is_named_with_hooks_and_not_measured_without():
    def step(number):
        for _ in range(20):
            tf.nn.leaky_relu([1.0], alpha=next(alphas) / 7)

    alphas = iter(range(10**6))
    (finding,) = follow(step, 40, host=True).failures
    assert (finding.kind, finding.holder) == ("growth", "<kernel cache>")
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    report = follow(lambda _: ctypes.memset(libc.malloc(2**20), 1, 2**20))
    assert not report.failed and "Pass host=True" in report.unmeasured[0].reason


@pytest.mark.slow
@on_linux
@in_a_process
def test_growth_that_nothing_explains_is_not_measured_and_a_filling_dataset_cache_is_no_leak():
    def map_more(number):
        KEPT.append(mmap.mmap(-1, 2**20, flags=mmap.MAP_PRIVATE))
        KEPT[-1].write(bytes(2**20))

    report = follow(map_more, host=True)
    assert "not explained" in report.unmeasured[0].reason and report.accounts[0].unexplained > 40 * 2**20
    data = tf.data.Dataset.range(100).map(lambda n: tf.fill([2**17], n)).cache()
    for host in (True, False):
        STATE.batches = iter(data)
        report = follow(lambda _: next(STATE.batches), host=host)
        assert (report.failed, report.unmeasured) == (False, ())
        del STATE.batches


@pytest.mark.slow
@on_linux
@in_a_process
def test_a_dataset_excuses_only_the_bytes_that_it_has_room_for():
    def over(data, more=lambda batch: None, **options):
        STATE.batches = iter(data)
        return follow(lambda _: more(next(STATE.batches)), **options)

    numbers = tf.data.Dataset.range(4).map(lambda n: tf.fill([2**17], n))
    small, queue = numbers.cache().shuffle(2).repeat(), tf.queue.FIFOQueue(1000, [tf.int64])
    assert not over(small, host=True).failed
    assert [f.holder for f in over(small, lambda batch: queue.enqueue(batch + 1), host=True).failures] == [
        "<tensors>"
    ]
    assert "not explained" in over(small, lambda batch: queue.enqueue(batch + 1)).unmeasured[0].reason

    endless = numbers.repeat().cache()
    assert "Put cache() before repeat()" in over(endless, host=True).failures[0].hint
    del endless

    unknown = numbers.repeat(50).filter(lambda _: True).cache()
    report = over(unknown, host=True)
    assert not report.failed and "That size cannot be read" in str(report)


@on_linux
@in_a_process
def test_shared_memory_counts_unless_it_is_closed():
    def share(number, closes=False):
        KEPT.append(mmap.mmap(-1, 2**20))
        KEPT[-1].write(bytes(2**20))
        if closes:
            KEPT.pop().close()

    report = follow(share)
    assert "not explained" in report.unmeasured[0].reason and report.accounts[0].unexplained > 40 * 2**20
    assert follow(lambda number: share(number, closes=True)).unmeasured == ()
    with pytest.warns(leakcheck.NotMeasuredWarning, match=r"maps .* more on every call"):
        leakcheck.assert_no_host_growth(share)(0)


@pytest.mark.slow
@in_a_process
def test_cycles_fail_a_run_only_if_nothing_will_collect_them():
    def make_a_cycle(number):
        ring = [rows()]
        ring.append(ring)

    assert not follow(make_a_cycle).failed
    gc.disable()
    assert [finding.holder for finding in follow(make_a_cycle).failures] == ["<garbage in cycles>"]
    assert not follow(lambda number: make_a_cycle(number) or (number % 25 == 0 and gc.collect())).failed


@in_a_process
def test_the_holder_is_the_list_that_grows_most_or_the_variable_that_swells():
    def record(number):
        STATE.history["loss"].extend(number / n for n in range(1, 40))
        STATE.history["rows"].append(rows())

    STATE.history = {"loss": [], "rows": []}
    assert [finding.holder for finding in follow(record).failures] == [f"{__name__}.STATE.history['rows']"]

    STATE.bank = bank = tf.Variable(tf.zeros([0, 2**16]), shape=[None, 2**16])
    report = follow(lambda _: bank.assign(tf.concat([bank, tf.ones([1, 2**16])], 0)).dtype)
    assert report.failures[0].holder == f"{__name__}.STATE.bank"
    assert report.failures[0].retained == pytest.approx(60 * 2**18, rel=0.1)


@in_a_process
def test_a_list_that_begins_to_grow_late_is_not_said_to_have_stopped():
    def keep_between(first, last):
        KEPT.clear()
        return follow(lambda number: first <= number < last and KEPT.append(np.ones(2**15)), 1000)

    late = keep_between(880, 1000)
    assert late.failed or "KEPT was still rising at the end" in late.unmeasured[0].reason
    assert keep_between(500, 1000).failed
    stopped = keep_between(200, 320)
    assert (stopped.failed, stopped.unmeasured) == (False, ()) and "stopped growing" in str(stopped)
