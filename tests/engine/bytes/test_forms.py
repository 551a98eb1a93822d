"""The checks of bytes in each form that a test can have them."""

import asyncio
import unittest

import pytest
import tensorflow as tf

import leakcheck
from leakcheck import LeakCheckMixin, LeakError, assert_no_device_growth, assert_no_gpu_growth
from support.allocations import caught, noise, strand
from support.own_runtime import own_runtime

KEPT = []


def failures(case):
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(case).run(result)
    assert not result.errors, result.errors
    return {test._testMethodName: text for test, text in result.failures}


def strand_on_gpu():
    strand(device="GPU:1")


@own_runtime(gpu=True)
def test_classes_and_coroutines():
    @assert_no_gpu_growth
    @leakcheck.assert_peak_memory("64KiB", devices="CPU", warmup=0)
    class Case(unittest.TestCase):
        def test_clean(self):
            self.kept = noise()

        def test_grows(self):
            strand_on_gpu()

        def test_peaks(self):
            tf.random.normal([1 << 20])

    failed = failures(Case)
    assert sorted(failed) == ["test_grows", "test_peaks"]
    assert "grew device memory by 4.0 KiB on GPU:1" in failed["test_grows"]
    assert "exceeded its peak limit of 64.0 KiB" in failed["test_peaks"]

    @assert_no_gpu_growth
    async def step(body):
        await asyncio.sleep(0)
        body()

    asyncio.run(step(noise))
    caught(lambda: asyncio.run(step(strand_on_gpu)))


@own_runtime
def test_stacked_on_the_check_of_tensors():
    tensors, growth = leakcheck.assert_no_new_tensors, assert_no_device_growth
    for stack in (lambda body: tensors(growth(body)), lambda body: growth(tensors(body))):
        stack(noise)()
        assert [finding.kind for finding in caught(stack(strand)).failures] == ["growth"]
        assert caught(stack(lambda: KEPT.append(noise()))).failures[0].holder == "test_forms.KEPT"


@own_runtime
def test_a_failing_test_is_run_once_and_not_judged():
    @assert_no_device_growth
    def fails():
        KEPT.append(noise())
        raise KeyError

    with pytest.raises(KeyError):
        fails()
    assert len(KEPT) == 1


@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
def test_the_mixin():
    class Case(LeakCheckMixin, tf.test.TestCase):
        leakcheck_devices = "CPU"

        def setUp(self):
            super().setUp()
            self.weights = tf.Variable(noise())

        def test_clean(self):
            self.weights.assign_add(noise())

        def test_strands(self):
            strand()

        def test_keeps(self):
            KEPT.append(noise())

    failed = failures(Case)
    assert sorted(failed) == ["test_keeps", "test_strands"]
    assert "grew device memory by 4.0 KiB on CPU:0" in failed["test_strands"]
    assert failed["test_keeps"].count("To accept this") == 1


def test_the_plugin_charges_a_test_with_its_own_bytes_only(python, write):
    path = write(
        "test_it.py",
        """
        import gc
        import pytest
        import tensorflow as tf

        gc.freeze()

        @pytest.fixture(scope="module")
        def queue():
            queue = tf.queue.FIFOQueue(9, [tf.float32])
            queue.enqueue([tf.random.normal([100_000])])
            return queue

        @pytest.fixture(scope="class")
        def weights():
            return tf.random.normal([50_000])

        @pytest.fixture
        def batch():
            return tf.random.normal([1000])

        def test_first_to_use_a_wide_fixture(queue, batch):
            pass

        def test_asks_for_one_half_way(request):
            cycle = [tf.random.normal([2000])]
            cycle.append(cycle)
            request.getfixturevalue("weights")

        class TestLast:
            def test_leaks_less_than_a_teardown_frees(self, queue, weights):
                queue.enqueue([tf.random.normal([256])])

        def test_after(queue):
            pass
        """,
    )
    flags = ["--leakcheck", "--leakcheck-devices=CPU", "-W", "error::leakcheck.NotMeasuredWarning"]
    result = python("-m", "pytest", "-q", "-p", "no:randomly", *flags, path.name, cwd=path.parent)
    assert "1 failed, 3 passed" in result.stdout, result.stdout
    assert "FAILED test_it.py::TestLast" in result.stdout
    assert "New allocations: 1 of 1.0 KiB." in result.stdout


@own_runtime
def test_a_block_takes_no_warm_up():
    with pytest.raises(TypeError, match="no warmup"), assert_no_device_growth(warmup=1):
        pass
    with pytest.raises(LeakError), assert_no_device_growth():
        strand()
