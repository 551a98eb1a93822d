"""The cost of a passing check of bytes, beside TensorFlow's `assert_no_new_tensors`, and its false alarms.

Run: python benchmarks/bytes.py
"""

import gc
import os
import random
import statistics
import time

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"

import tensorflow as tf
from tensorflow.python.framework import test_util

import leakcheck

ROUNDS, CALLS = 5, 200
TARGET, TARGET_WITH_MANY = 500, 1000
READERS = ("exact", "public")


def body(self=None):
    tf.matmul(tf.ones([8, 8]), tf.ones([8, 8]))


def seconds(function, calls):
    """The median wall time, so that waiting for late frees counts."""
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        function(None)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def full_collections():
    return gc.get_stats()[2]["collections"]


def after_other_work(checked):
    """As in a suite with unchecked tests: the baseline has to wait for their late frees."""

    def both(self):
        body()
        checked(self)

    return both


def overhead():
    growth = leakcheck.assert_no_device_growth(body)
    peak = leakcheck.assert_peak_memory("1MiB", warmup=0)(body)
    peer = test_util.assert_no_new_tensors(body)
    cases = [
        ("growth, exact reader", growth, body, "exact", 10),
        ("growth, public reader", growth, body, "public", 10),
        ("growth, after other work", after_other_work(growth), after_other_work(body), "exact", 10),
        ("peak", peak, body, "exact", 10),
        ("growth, 1,000 live tensors", growth, body, "exact", 1000),
        ("growth, 10,000 live tensors", growth, body, "exact", 10_000),
    ]
    theirs, ours, collections = [], {name: [] for name, *_ in cases}, 0
    for _ in range(ROUNDS):
        theirs.append(seconds(peer, 1) - seconds(body, CALLS))
        for name, checked, plain, reader, live in cases:
            os.environ["LEAKCHECK_READER"] = reader
            resident = [tf.range(2.0) for _ in range(live)]
            gc.collect()
            before = full_collections()
            ours[name].append(seconds(checked, CALLS // (1 + live // 2000)) - seconds(plain, CALLS))
            collections += full_collections() - before
            del resident

    peer_cost = statistics.median(theirs)
    print(f"{'TensorFlow decorator':<30}{peer_cost * 1e3:9.3f} ms")
    for name, costs in ours.items():
        cost = statistics.median(costs)
        target = TARGET_WITH_MANY if "10,000" in name else TARGET
        verdict = "" if peer_cost / cost >= target else f"  (misses 1/{target:,})"
        print(f"{name:<30}{cost * 1e3:9.3f} ms  1/{peer_cost / cost:,.0f}{verdict}")
    print(f"full collections during passing checks: {collections}")


def false_alarms():
    rng = random.Random(0)
    walls = [tf.zeros([rng.randrange(1000, 600_000)]) for _ in range(60)][::2]
    variable = tf.Variable(tf.zeros([300_000]))
    seen = tf.Variable(tf.zeros([300_001]), shape=[None])
    levels = []

    def reassign():
        variable.assign(variable + 1)
        levels.append(tf.config.experimental.get_memory_info("CPU:0")["current"])

    def grow_by_four_bytes():
        seen.assign(tf.concat([seen, [1.0]], 0))

    def failures(function, times):
        count = 0
        for _ in range(times):
            try:
                leakcheck.assert_no_device_growth(function)()
            except leakcheck.LeakError:
                count += 1
        return count

    print(f"\nOn a heap with {len(walls)} holes:")
    for reader in READERS:
        os.environ["LEAKCHECK_READER"] = reader
        levels.clear()
        alarms = failures(reassign, 200)
        print(
            f"{reader} reader: {alarms} false alarms in 200 checks of a reassignment "
            f"({len(levels)} runs, the public figure moving by {max(levels) - min(levels):,} B); "
            f"{failures(grow_by_four_bytes, 10)} of 10 4-byte leaks caught"
        )


if __name__ == "__main__":
    overhead()
    false_alarms()
