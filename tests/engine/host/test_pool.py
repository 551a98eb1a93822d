"""Leaks inside TensorFlow's CPU pool, which has grown earlier and so asks malloc for nothing."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import leakcheck
from leakcheck import assert_no_host_growth as check
from support.allocations import caught
from support.own_runtime import own_runtime

MIB = 2**20
KEPT = []
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs the hooks and glibc's totals")


def big():
    return tf.fill([MIB // 4], 1.5)


def pooled():
    return tf.config.experimental.get_memory_info("CPU:0")["current"]


def roomy_queue():
    tf.raw_ops.Empty(shape=[64 * MIB], dtype=tf.float32)
    return tf.queue.FIFOQueue(1000, [tf.float32])


def named_leaks():
    queue = roomy_queue()
    for step, holder in (
        (lambda: KEPT.append(big()), "KEPT"),
        (lambda: KEPT.append(np.asarray(memoryview(big()))[:1]), "KEPT"),
        (
            lambda: queue.enqueue(big()),
            "<tensors>" if "LEAKCHECK_HOOKS" not in os.environ else "<process heap>",
        ),
    ):
        (finding,) = caught(check(step)).findings
        assert finding.holder.endswith(holder) and finding.rate.nbytes == pytest.approx(MIB, rel=0.05), (
            finding
        )
    before, count = pooled(), len(KEPT)
    KEPT.clear()
    assert count * MIB <= before - pooled() < 2 * count * MIB, (before - pooled(), count)  # in whole chunks
    check(lambda: (queue.enqueue(big()), queue.dequeue()) is None)()
    check(lambda: tf.fill([16 * MIB], 1.5) is None)()


@own_runtime
def test_tensors_views_and_queues_are_named():
    named_leaks()


@pytest.mark.slow
@own_runtime(LEAKCHECK_HOOKS="off")
def test_without_hooks_they_still_fail():
    named_leaks()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is for x86-64")
def test_the_pool_of_onednn():
    """TensorFlow reads the setting while it loads, so a warm fork would not do."""
    code = f"import os, runpy; runpy.run_path({__file__!r})['named_leaks'](); os._exit(0)"
    variables = {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPU_ALLOCATOR_USE_BFC": "false"}
    env = os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("host", [True, False])
@own_runtime
def test_a_long_run_does_not_take_a_filling_queue_for_an_older_buffer(host):
    def follow(step):
        monitor = leakcheck.Monitor(warmup=0, host=host)
        for _ in range(100):
            step()
            monitor.step()
        return monitor.report()

    queue = roomy_queue()
    report = follow(lambda: queue.enqueue(big()))
    assert [f.holder for f in report.failures] == ["<tensors>"] * host, report
    assert bool(report.unmeasured) != host, report
    report = follow(lambda: (queue.enqueue(big()), queue.dequeue()))
    assert not (report.failures or report.unmeasured), report
