import os
import subprocess
import sys

import pytest
import tensorflow as tf

from leakcheck.tf.memory import names, parse_devices


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("GPU", ("GPU",)),
        ("gpu:1", ("GPU:1",)),
        ("GPU:*", ("GPU",)),
        (" /GPU:01 ", ("GPU:1",)),
        ("/device:XPU:0", ("XPU:0",)),
        ("/job:localhost/replica:0/task:0/device:CPU:0", ("CPU:0",)),
        ("GPU:0, cpu", ("GPU:0", "CPU")),
        (["GPU:0", "gpu:0", "GPU:1"], ("GPU:0", "GPU:1")),
        (iter(["CPU"]), ("CPU",)),
        (("GPU", "All"), ("all",)),
        (None, ("all",)),
        (tf.config.PhysicalDevice("/physical_device:GPU:1", "GPU"), ("GPU:1",)),
        ([tf.config.LogicalDevice("/device:GPU:0", "GPU")], ("GPU:0",)),
        (tf.DeviceSpec(device_type="GPU", device_index=2), ("GPU:2",)),
    ],
)
def test_devices_are_normalised(value, expected):
    assert parse_devices(value) == expected
    assert parse_devices(expected) == expected


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        ([], ValueError, "nothing would be measured"),
        ("", ValueError, "not a device name"),
        ("GPU:-1", ValueError, "'GPU:-1' is not a device name"),
        ("GPU:0\n:1", ValueError, r"'GPU:0\\n:1' is not"),
        ("GPU:" + "9" * 5000, ValueError, "not a device name"),
        ("all:0", ValueError, "not a device name"),
        ("cuda:0", ValueError, 'calls a CUDA device "GPU"'),
        ("/job:worker/task:1/device:GPU:0", ValueError, "not a device of this process"),
        (0, TypeError, "as int"),
        (b"GPU", TypeError, "as bytes"),
        ([["GPU"]], TypeError, "as list"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_device_is_refused_with_the_cause(value, error, words):
    with pytest.raises(error, match=words):
        parse_devices(value)


def test_logical_cpus_are_one_allocator():
    present = ["CPU:0", "CPU:1", "GPU:0", "GPU:1"]
    assert names.match(["all"], present) == (["CPU:0", "GPU:0", "GPU:1"], [])
    assert names.match(["CPU:1", "GPU:1", "GPU:2", "TPU"], present) == (["CPU:0", "GPU:1"], ["GPU:2", "TPU"])


def test_preparing_imports_no_tensorflow_and_asks_only_for_the_cpu():
    code = """if True:
        import os, sys
        from leakcheck.tf.memory import parse_devices, prepare
        prepare(None)
        prepare(parse_devices("GPU"))
        assert "TF_CPU_ALLOCATOR_USE_BFC" not in os.environ
        prepare(parse_devices("all"))
        assert os.environ["TF_CPU_ALLOCATOR_USE_BFC"] == "true"
        assert not {"tensorflow", "numpy"} & set(sys.modules)
    """
    env = {name: value for name, value in os.environ.items() if name != "TF_CPU_ALLOCATOR_USE_BFC"}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)


@pytest.mark.slow
def test_a_test_may_be_the_first_to_import_tensorflow():
    code = """if True:
        import sys
        import leakcheck

        with leakcheck.assert_no_device_growth(), leakcheck.measure_memory() as memory:
            pass
        assert memory.peak == 0 and "tensorflow" not in sys.modules

        @leakcheck.assert_no_device_growth(warmup=0)
        def strands():
            import tensorflow as tf

            tf.raw_ops.Stage(values=[tf.random.normal([1024])], shared_name="forgotten")

        strands()
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "strands grew device memory by 4.0 KiB on CPU:0" in result.stderr
