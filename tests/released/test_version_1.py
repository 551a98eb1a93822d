"""What users stored with release 715a8ef still works. That release wrote the files in version1/: never edit them."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import tensorflow as tf

import leakcheck
from support.allocations import caught, strand
from support.own_runtime import own_runtime

STORED = Path(__file__).with_name("version1")


def holds(new, old):
    """Whether `new` has all of `old`. A later release may add keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items() if key != "version")
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", ["session.json", "every_key.json"])
def test_a_report_opens_whole(name):
    report, stored = leakcheck.Report.load(STORED / name), json.loads((STORED / name).read_text())
    assert holds(report.to_dict(), stored)
    assert not holds(report.to_dict(), {**stored, "findings": stored["findings"][::-1]})
    for finding in stored["findings"]:
        assert finding["fingerprint"] in report.to_text()
        assert finding["fingerprint"] in report.to_html()


def test_a_pickled_error_loads():
    error = pickle.loads((STORED / "error.pickle").read_bytes())
    assert type(error) is leakcheck.LeakError
    assert error.report == leakcheck.Report.load(STORED / "every_key.json")
    assert type(error.report.findings[0]) is leakcheck.Finding


def test_a_baseline_excuses_what_it_excused(python, tmp_path):
    shutil.copy(STORED / "suite.txt", tmp_path / "test_suite.py")
    shutil.copy(STORED / "baseline.json", tmp_path)
    flags = ["--leakcheck-devices=CPU", "--leakcheck-baseline=baseline.json", "--leakcheck-json=now.json"]
    done = python("-m", "pytest", "-p", "no:randomly", *flags, "test_suite.py", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert {f.holder: f.fingerprint for f in leakcheck.Report.load(tmp_path / "now.json").excused} == {
        "<allocator of CPU:0>": "f8149b8e",
        "<native EagerTensor>": "f92876ad",
        "<uncollectable ndarray>": "2cf28b12",
        "test_suite.HISTORY": "d7cbc35e",
        "test_suite.LAZY": "22fe7d54",
    }


def fingerprints(checked):
    return {finding.holder: finding.fingerprint for finding in caught(checked).findings}


@own_runtime(gpu=True)
def test_made_up_holders_keep_their_fingerprints():
    on_gpu = leakcheck.assert_no_gpu_growth(lambda: strand(device="GPU:0"))
    assert fingerprints(on_gpu) == {"<allocator of GPU:0>": "a71be43f"}
    peak = leakcheck.assert_peak_memory(0, devices="CPU")(lambda: tf.random.normal([999]) is None)
    assert fingerprints(peak) == {"<peak on CPU:0>": "405d9bd7"}
    check = leakcheck.assert_no_new_tensors(fail_on=("state", "library"), fresh_graph=False)
    assert fingerprints(check(lambda: tf.device("CPU:0").__enter__())) == {"tf.device": "5a28a666"}

    def adds_an_op():
        with tf.compat.v1.get_default_graph().as_default():
            tf.constant(1)

    assert fingerprints(check(adds_an_op)) == {"tf.compat.v1.get_default_graph()": "69fe3751"}


def test_an_import_keeps_its_fingerprint(python, write):
    path = write("lazy.py", "import tensorflow as tf\nTABLE = tf.ones([2]) * 2")
    code = "import leakcheck\nwith leakcheck.assert_no_new_tensors(fail_on='first-use'): import lazy"
    assert "first-use ba887f51" in python("-c", code, cwd=path.parent).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("function", "fingerprint"), [("host", "eb642737"), ("device", "fdeb4fb3")])
def test_levels_of_a_long_run_stay_excused(function, fingerprint, python, write):
    """These are the fingerprints of "process memory" and "CPU:0"."""
    path = write(
        "grows.py",
        """
        import ctypes
        import tensorflow as tf

        def host():
            malloc = ctypes.CDLL(None).malloc
            malloc.restype = ctypes.c_void_p
            ctypes.memset(malloc(1 << 22), 1, 1 << 22)

        def device():
            tf.raw_ops.Stage(values=[tf.random.normal([1024])], shared_name="forgotten")
        """,
    )
    command = ["-m", "leakcheck", "report", f"grows:{function}", "--repeat=5"]
    assert python(*command, cwd=path.parent).returncode == 1
    assert python(*command, "--ignore", fingerprint, cwd=path.parent).returncode == 0
