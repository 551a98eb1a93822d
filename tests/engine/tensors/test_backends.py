"""Another framework's tensors cannot be seen, so they are "not measured". Empty modules stand for the frameworks."""

import subprocess
import sys
import types

import keras
import pytest
import tensorflow as tf

import leakcheck
from support.verdicts import verdict

WITHOUT_TENSORFLOW = """
import sys, types, unittest, warnings, leakcheck

class Case(leakcheck.LeakCheckMixin, unittest.TestCase):
    def runTest(self): pass

def reasons(check):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check()
    return "".join(str(warning.message) for warning in caught)

checks = [leakcheck.assert_no_new_tensors(lambda: None), lambda: Case().run()]
assert not any(map(reasons, checks))
sys.modules["torch"] = types.ModuleType("torch")
checks += [leakcheck.Monitor().check, leakcheck.assert_no_gpu_growth(lambda: None)]
checks += [leakcheck.assert_no_device_growth(lambda: None), leakcheck.assert_peak_memory(1)(lambda: None)]
for check in checks:
    assert "uses PyTorch" in reasons(check), check
assert "uses PyTorch" in leakcheck.census().unmeasured[0].reason
"""


def test_another_framework_and_no_tensorflow():
    done = subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_another_framework_beside_tensorflow_is_quiet(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", types.ModuleType("jax"))
    assert verdict(lambda: keras.ops.ones([2]) is None) == "clean"
    assert not leakcheck.census().unmeasured


def test_keras_on_another_back_end(app, monkeypatch):
    monkeypatch.setattr(keras.src.backend.config, "_BACKEND", "jax")
    assert keras.backend.backend() == "jax"
    with (
        pytest.warns(leakcheck.NotMeasuredWarning, match="Keras runs on JAX"),
        leakcheck.assert_no_new_tensors(),
    ):
        pass
    with (
        pytest.warns(leakcheck.NotMeasuredWarning, match="Keras runs on JAX"),
        leakcheck.Monitor() as monitor,
    ):
        for _ in range(20):
            monitor.step()
    assert "Keras runs on JAX" in leakcheck.census().unmeasured[0].reason
    assert verdict(lambda: app.KEPT.append(tf.ones([2]))) == "leak"
