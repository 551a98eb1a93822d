"""The GPU path, through TensorFlow's real device allocator over host memory. See support/fake_gpu.py."""

import threading
from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import leakcheck
from leakcheck import LeakError, NotMeasuredWarning, assert_no_device_growth, assert_no_gpu_growth
from leakcheck.tf.memory import runtime
from support import byte_programs
from support.allocations import caught, counted, noise, strand
from support.own_runtime import both_readers, own_runtime

KEPT = []


def on(device):
    with tf.device("CPU:0"):
        value = noise()
    with tf.device(device):
        return tf.identity(value)


def growth(report):
    return {usage.device: usage.growth for usage in report.devices}


def one_device_grows(reader):
    def leak():
        KEPT.append(on("GPU:1"))

    report = caught(assert_no_gpu_growth(leak))
    assert growth(report) == {"GPU:0": 0, "GPU:1": 16384}
    assert {usage.reader for usage in report.devices} == {reader}
    assert [(f.holder, f.devices) for f in report.findings] == [("test_gpu.KEPT", (("GPU:1", 16384),))]
    assert_no_device_growth(devices=["GPU:0", "CPU"])(leak)()
    assert counted(assert_no_gpu_growth, lambda: on("GPU:1") is None) == 2
    assert_no_gpu_growth(strand)()
    report = caught(assert_no_gpu_growth(lambda: strand(device="GPU:0")))
    assert growth(report) == {"GPU:0": 4096, "GPU:1": 0}
    with pytest.warns(NotMeasuredWarning, match="no GPU:2, only CPU:0, GPU:0, GPU:1"):
        assert_no_device_growth(devices="GPU:2")(leak)()


@own_runtime(gpu=True, LEAKCHECK_READER="auto")
def test_growth_on_one_device_only():
    one_device_grows("exact")
    assert caught(assert_no_gpu_growth(lambda: strand(1, "GPU:1"))).findings[0].devices == (("GPU:1", 4),)
    capsule = tf.experimental.dlpack.to_dlpack
    (finding,) = caught(assert_no_gpu_growth(lambda: KEPT.append(capsule(on("GPU:1"))))).findings
    assert finding.chain[-1].target == "DLPack capsule of a tensor on GPU:1"


@own_runtime(gpu=True, LEAKCHECK_READER="public")
def test_growth_on_one_device_only_by_the_public_figure():
    one_device_grows("public")


@both_readers
@own_runtime(gpu=True)
def test_mirrored_variables_are_reported_on_each_device(reader):
    strategy = tf.distribute.MirroredStrategy(cross_device_ops=tf.distribute.ReductionToOneDevice())

    def mirrored():
        with strategy.scope():
            return tf.Variable(noise())

    assert_no_gpu_growth(lambda: mirrored() is None)()
    assert len(assert_no_device_growth(mirrored)().values) == 2
    (finding,) = caught(assert_no_gpu_growth(lambda: KEPT.append(mirrored()))).findings
    assert finding.devices == (("GPU:0", 16384), ("GPU:1", 16384))


@both_readers
@own_runtime(gpu=True, FAKE_GPU_LAG_MS="15")
def test_late_frees_are_no_growth(reader):
    def level():
        return tf.config.experimental.get_memory_info("GPU:0")["current"]

    def queue_copies():
        for _ in range(3):
            tensor = on("GPU:0")
            with tf.device("CPU:0"):
                tf.identity(tensor)

    def free_from_a_thread():
        threading.Timer(0.03, [on("GPU:0")].clear).start()
        assert level() >= 16384

    assert_no_gpu_growth(warmup=0)(free_from_a_thread)()
    tf.config.experimental.set_synchronous_execution(False)
    queue_copies()  # still under way when the check opens, and freed bytes must hide no leak
    with pytest.raises(LeakError, match=r"by 4\.0 KiB on GPU:0"), assert_no_gpu_growth():
        strand(device="GPU:0")
        queue_copies()
    with assert_no_gpu_growth():
        queue_copies()
    assert level() == 4096


@both_readers
@own_runtime(gpu=True)
def test_a_test_may_configure_its_own_devices(reader):
    def configure():
        cpu, first, _ = tf.config.list_physical_devices()
        tf.config.set_visible_devices([first], "GPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)

    @assert_no_device_growth
    @leakcheck.assert_peak_memory("1MiB", warmup=0)
    def configure_and_leak():
        configure()
        KEPT.extend([on("CPU:2"), on("GPU:0")])

    assert_no_device_growth(lambda: None)()
    assert growth(caught(configure_and_leak)) == {"CPU:0": 16384, "GPU:0": 16384}


@pytest.mark.parametrize("reader", ["auto", "exact"])
@own_runtime(gpu=True)
def test_the_scratch_buffer_that_cuda_takes_at_start_up_is_no_growth(reader):
    as_if_cuda = mock.patch.object(runtime, "is_plugged_in", lambda device: False)
    with as_if_cuda, pytest.raises(LeakError) as raised, assert_no_gpu_growth(), tf.device("CPU:0"):
        strand(257, "GPU:0")
        strand(257, "GPU:1")
        strand(64, "GPU:1")
    assert growth(raised.value.report) == {"GPU:0": 0, "GPU:1": 256}
    assert raised.value.report.devices[0].reader == {"auto": "public", "exact": "exact"}[reader]


@own_runtime(gpu=True, LEAKCHECK_READER="exact")
def test_after_a_context_reset_older_bytes_are_not_growth():
    with assert_no_gpu_growth():
        on("GPU:0")
    KEPT.append(on("GPU:0"))
    context._reset_context()
    with assert_no_device_growth():
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        on("GPU:0")
    context._reset_context()
    with pytest.raises(LeakError, match=r"4\.0 KiB on GPU:1"), assert_no_gpu_growth():
        strand(device="GPU:1")


@both_readers
@own_runtime(gpu=True)
def test_a_session_on_a_gpu(reader):
    tf.compat.v1.disable_eager_execution()

    def run(keep):
        with tf.device("GPU:1"):
            variable = tf.Variable([1.0] * 1000)
        session = tf.compat.v1.Session()
        session.run(variable.initializer)
        KEPT.append(session if keep else session.close())

    assert_no_gpu_growth(run)(keep=False)
    report = caught(lambda: assert_no_gpu_growth(run)(keep=True))
    assert (report.findings[0].holder, growth(report)["GPU:0"]) == ("test_gpu.KEPT", 0)
    assert growth(report)["GPU:1"] >= 4000


@own_runtime(gpu=True, FAKE_GPU_BFC="0", FAKE_GPU_COUNT="1")
def test_a_counter_that_does_not_move_is_not_a_pass():
    def leak():
        KEPT.append(on("GPU:0"))

    for check in (assert_no_gpu_growth, leakcheck.assert_peak_memory(0, devices="GPU")):
        with pytest.warns(NotMeasuredWarning, match=r"counter does not move.*default allocator"):
            check(leak)()
    assert caught(assert_no_gpu_growth(fail_on=("growth", "unmeasured"))(leak)).unmeasured


@both_readers
@own_runtime(gpu=True)
def test_peaks_are_per_device(reader):
    def hold():
        return len([on("GPU:0"), on("GPU:1"), on("GPU:1"), on("GPU:1")])

    with leakcheck.measure_memory(devices="GPU") as memory:
        hold()
    assert {name: usage.peak for name, usage in memory.devices.items()} == {"GPU:0": 16384, "GPU:1": 49152}
    leakcheck.assert_peak_memory("48KiB", devices="GPU")(hold)()
    (finding,) = caught(leakcheck.assert_peak_memory("32KiB", devices="GPU")(hold)).findings
    assert finding.devices == (("GPU:1", 49152),)


@both_readers
@own_runtime(gpu=True)
def test_a_gpu_that_the_program_has_not_used_is_left_alone(reader):
    assert_no_gpu_growth(lambda: on("GPU:0") is None)()
    leakcheck.assert_peak_memory("1MiB")(lambda: on("GPU:0") is None)()
    assert tf.config.experimental.get_memory_info("GPU:1") == {"current": 0, "peak": 0}
    assert growth(caught(assert_no_gpu_growth(lambda: strand(device="GPU:1"))))["GPU:1"] == 4096


@both_readers
@own_runtime(gpu=True)
def test_a_mirror_counts_on_its_own_device_and_has_its_tensors_chain(reader):
    def keep_on_the_cpu_and_use_on_a_gpu():
        KEPT.append(on("CPU:0"))
        with tf.device("GPU:1"):
            tf.identity(KEPT[-1])

    (finding,) = caught(assert_no_gpu_growth(keep_on_the_cpu_and_use_on_a_gpu)).findings
    assert (finding.holder, finding.devices) == ("test_gpu.KEPT", (("GPU:1", 16384),))


@both_readers
@own_runtime(gpu=True)
def test_random_programs_get_no_wrong_verdict(reader):
    wrong, counts = byte_programs.judge(
        [16, 54, 518, 1611, *(range(14) if reader == "public" else range(20, 34))]
    )
    assert not wrong
    assert (
        counts["decorator", "leak"] and counts["decorator", "clean"] and not counts["decorator", "unmeasured"]
    )
