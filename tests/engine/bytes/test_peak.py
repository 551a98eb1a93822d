import gc
from pathlib import Path

import pytest
import tensorflow as tf

from leakcheck import (
    LeakError,
    NotMeasuredWarning,
    assert_no_device_growth,
    assert_peak_memory,
    measure_memory,
)
from leakcheck.engine.bytes.peak import MemoryUsage
from support.allocations import Cycle, caught, counted
from support.own_runtime import own_runtime

MIB = 1 << 20
KEPT = []
EXAMPLE = Path(__file__).parents[3] / "examples" / "checkpointing_peak.py"


def block(mebibytes):
    """Sizes are such that a fresh allocator serves them exactly: it splits a chunk of twice the size."""
    return tf.raw_ops.Empty(shape=[int(mebibytes * MIB) // 4], dtype=tf.float32)


def about(nbytes, mebibytes):
    return 0 <= nbytes - mebibytes * MIB < 4096


def test_checkpointing_meets_a_limit_that_the_plain_chain_exceeds(python):
    result = python(EXAMPLE)
    assert result.returncode == 0, result.stderr
    assert "gradient_step exceeded its peak limit of 21.0 MiB with" in result.stdout
    assert "5 nodes in a Session peak at 5.0 MiB" in result.stdout


@own_runtime
def test_a_failure_gives_the_limit_the_peak_and_the_device():
    KEPT.append(block(8))
    block(16)  # an earlier, higher peak
    assert_peak_memory("4.01MiB")(lambda: block(4) is None)()
    assert_peak_memory("3MiB", tolerance="1.01MiB")(lambda: block(4) is None)()
    with pytest.raises(LeakError, match=r"limit of 3\.0 MiB with 4\.0 MiB on CPU:0") as raised:
        assert_peak_memory("3MiB")(lambda: block(4) is None)()
    (usage,) = raised.value.report.devices
    assert (usage.device, usage.limit, about(usage.peak, 4)) == ("CPU:0", 3 * MIB, True)
    with pytest.raises(LeakError), assert_peak_memory("3MiB"):
        block(4)


@own_runtime
def test_the_warm_up_is_not_judged_and_a_failing_test_keeps_its_error():
    def first_call_is_large():
        KEPT.append(block(1 if KEPT else 8) is None)

    assert counted(assert_peak_memory("2MiB"), first_call_is_large) == 2
    KEPT.clear()
    caught(assert_peak_memory("2MiB", warmup=0)(first_call_is_large))
    with pytest.raises(KeyError), assert_peak_memory(0), measure_memory() as memory:
        block(2)
        raise KeyError
    assert about(memory.peak, 2)


@own_runtime
def test_nested_measurements_and_resets_keep_the_outer_peak():
    with measure_memory() as outer:  # it opens before the runtime has started
        block(8)
        assert about(outer.peak, 8)
        KEPT.append(block(0.5))
        with measure_memory() as inner:
            block(2)
            tf.config.experimental.reset_memory_stats("CPU:0")
            assert tf.config.experimental.get_memory_info("CPU:0")["peak"] < 2 * MIB
        assert_peak_memory("2MiB")(lambda: block(0.5) is None)()
    assert about(outer.peak, 8) and about(inner.peak, 2) and about(outer.growth, 0.5)
    block(32)
    assert about(outer.peak, 8)
    assert repr(outer) == "<MemoryUsage: peak 8.0 MiB on CPU:0>"


@own_runtime
def test_the_probe_tensor_is_no_part_of_a_peak():
    with measure_memory() as first:
        KEPT.append(block(0.25))
    with measure_memory() as second:
        KEPT.append(block(0.25))
    assert first.peak == second.peak


@own_runtime
def test_garbage_from_before_lowers_no_peak():
    gc.collect()
    Cycle(block(4))
    with measure_memory() as memory:
        gc.collect(1)
        block(4)
    assert about(memory.peak, 4)


@own_runtime(LEAKCHECK_READER="public")
def test_a_function_is_measured_by_the_public_figure_too():
    @tf.function
    def gradient():
        y = x = tf.random.normal([MIB // 4])
        for _ in range(5):
            y = tf.tanh(y)
        return tf.reduce_sum(tf.gradients(tf.reduce_sum(y), x))

    gradient()
    with measure_memory(devices="CPU:0") as memory:
        gradient()
    assert (round(memory.peak / MIB), memory.devices["CPU:0"].reader) == (5, "public")


@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
def test_a_peak_that_was_not_measured_is_no_number():
    block(1)
    with pytest.warns(NotMeasuredWarning, match="TF_CPU_ALLOCATOR_USE_BFC"), measure_memory("CPU") as memory:
        block(1)
    with pytest.raises(RuntimeError, match="no device could be measured"):
        memory.peak  # noqa: B018


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="not a device name"):
        measure_memory(devices="GPU 0")
    with pytest.raises(RuntimeError, match="with measure_memory"):
        measure_memory("GPU").peak  # noqa: B018


@own_runtime
def test_nothing_is_measured_while_a_function_is_traced():
    def under(check):
        with check:
            return tf.reduce_sum(tf.random.normal([1024, 1024]))

    def lifted():
        with tf.init_scope():
            under(assert_peak_memory("1MiB"))

    memory = measure_memory()
    for check in (assert_peak_memory("1MiB"), assert_no_device_growth(), memory):
        with pytest.warns(NotMeasuredWarning, match="being traced"):
            tf.function(lambda check=check: under(check))()
    with pytest.raises(RuntimeError, match="being traced"):
        _ = memory.peak
    caught(tf.function(lifted, autograph=False))


def test_a_measurement_says_that_it_is_no_decorator():
    for decorator in (MemoryUsage(("CPU",)), measure_memory):
        with pytest.raises(TypeError, match=r"not a decorator.*with measure_memory"):
            decorator(block)
