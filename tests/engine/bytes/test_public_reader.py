"""Growth by the public figure, which is what CUDA devices and untried versions of TensorFlow use."""

import gc
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from leakcheck import LeakError, NotMeasuredWarning, assert_no_device_growth
from leakcheck.tf.memory.meter import Meter
from support.allocations import Cycle, caught, counted, fragment_the_heap, full_collections, noise, strand
from support.own_runtime import own_runtime

KEPT = []
STATE = {}
public = own_runtime(LEAKCHECK_READER="public")


@public
def test_steady_growth_is_confirmed_and_the_report_names_the_reader():
    STATE["resident"] = noise()
    report = caught(assert_no_device_growth(lambda: strand(floats=1)))
    assert [(usage.reader, usage.growth) for usage in report.devices] == [("public", 256)]
    (finding,) = caught(assert_no_device_growth(lambda: KEPT.append(noise()))).findings
    assert (finding.holder, finding.nbytes) == ("test_public_reader.KEPT", 16384)
    assert counted(assert_no_device_growth, noise) == 2
    assert assert_no_device_growth(noise)().shape == (64, 64)
    assert_no_device_growth(tolerance=4096)(strand)()
    assert_no_device_growth(ignore="test_public_reader.KEPT*")(lambda: KEPT.append(noise()))()


@pytest.mark.slow
@public
def test_rounding_fails_no_clean_test_and_hides_no_steady_growth():
    def reassign():
        variable.assign(variable + 1)

    fragment_the_heap()
    variable = tf.Variable(tf.zeros([300_000]))
    gc.disable()
    before = full_collections()
    runs = [counted(assert_no_device_growth, reassign) for _ in range(200)]
    assert min(runs) > 1, "the public figure did not move, so this heap proves nothing"
    assert full_collections() == before
    assert caught(assert_no_device_growth(lambda: (reassign(), strand(floats=1)))).failures


@public
def test_growth_within_a_chunk_is_seen():
    def extend_tensor():
        STATE["tensor"] = tf.concat([STATE["tensor"], [1.0]], 0)

    fragment_the_heap()
    STATE["seen"] = seen = tf.Variable(tf.zeros([300_001]), shape=[None])
    for _ in range(3):
        (finding,) = caught(
            assert_no_device_growth(lambda: seen.assign(tf.concat([seen, [1.0]], 0)) is None)
        ).findings
        assert (finding.chain.line, finding.nbytes) == ("test_public_reader.STATE['seen']", 4)
    STATE["tensor"] = tf.zeros([400_001])
    assert caught(assert_no_device_growth(extend_tensor)).findings[0].chain.line.endswith("['tensor']")


@public
def test_new_views_are_told_from_old_ones():
    STATE["old"] = [np.asarray(noise()) for _ in range(3)]
    (finding,) = caught(assert_no_device_growth(lambda: KEPT.append(np.asarray(noise())[0]))).findings
    assert (finding.holder, finding.count) == ("test_public_reader.KEPT", 1)


@public
def test_garbage_that_piles_up_until_a_full_collection_is_no_growth():
    def replace_an_old_cycle():
        STATE["model"] = Cycle(noise())

    STATE["resident"] = noise()
    assert counted(assert_no_device_growth, replace_an_old_cycle) > 2


@public
def test_a_single_run_fails_only_on_what_rounding_cannot_explain():
    with pytest.raises(LeakError), assert_no_device_growth():
        strand(floats=1)  # nothing was there to be replaced
    STATE["resident"] = noise()
    with pytest.raises(LeakError, match=r"4\.0 KiB"), assert_no_device_growth():
        strand()
    STATE["queue"] = queue = tf.queue.FIFOQueue(2, tf.float32)
    queue.enqueue(noise())  # native code could replace this one
    with pytest.warns(NotMeasuredWarning, match="rounding"), assert_no_device_growth():
        strand()
    with pytest.raises(LeakError), assert_no_device_growth():
        strand(floats=100_000)
    with pytest.raises(LeakError, match="KEPT"), assert_no_device_growth():
        KEPT.append(noise())
    with assert_no_device_growth():
        bound = noise()
    del bound


@public
def test_an_allocator_that_counts_exact_bytes_needs_no_confirming():
    """As cuda_malloc_async does. The figure here is the exact reader's, given through the public call."""
    from leakcheck.tf import _device

    def exact_figure(device):
        return dict.fromkeys(("current", "peak"), _device.cpu_allocator().memory_map().requested)

    def is_coarse():
        (meter := Meter("CPU:0")).prove()
        return meter.is_coarse

    STATE["resident"] = noise()
    assert is_coarse()
    with mock.patch.object(tf.config.experimental, "get_memory_info", exact_figure):
        assert not is_coarse()
        with pytest.raises(LeakError, match="by 4 B"), assert_no_device_growth():
            strand(floats=1)
