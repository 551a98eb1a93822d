"""The pytest plugin behind suites.py: records outcomes and CPU time, plants leaks, and adds the mixin."""

import atexit
import ctypes
import functools
import json
import resource
import sys
import threading
import time
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

LIST, TABLE, ERRORS, ARRAYS, LOCAL, SINK = [], {}, [], [], threading.local(), mock.Mock()


def _tf():
    return sys.modules["tensorflow"]


def _tensor():
    return _tf().random.stateless_normal([32, 32], [1, 2])


class Owner:
    shared = None

    @functools.cache  # noqa: B019
    def cached(self):
        return _tensor()

    def flush(self):
        pass


def _in_exception():
    try:
        raise ValueError(len(batch := _tensor()) + len(batch))
    except ValueError as error:
        ERRORS.append(error)


def _in_array():
    ARRAYS.append(np.empty(1, dtype=object))
    ARRAYS[-1][0] = _tensor()


def _at_exit():
    owner = Owner()
    owner.weights = _tf().Variable(_tensor())
    atexit.register(owner.flush)


PLANTS = {
    "LIST": lambda: LIST.append(_tensor()),
    "TABLE": lambda: TABLE.update(graph=_tf().function(_tensor).get_concrete_function()),
    "Owner.shared": lambda: setattr(Owner, "shared", _tf().Variable(_tensor())),
    "Owner.cached": lambda: Owner().cached(),
    "ERRORS": _in_exception,
    "SINK": lambda: SINK(_tensor()),
    "LOCAL.last": lambda: setattr(LOCAL, "last", _tensor()),
    "ARRAYS": _in_array,
    "<native method Owner.flush>": _at_exit,
    "<native EagerTensor>": lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(_tensor())),
}


PREDICTIONS, BLOBS, ROWS = [], {}, []
_PLANTED = 2**23


@functools.cache
def _features(key):
    return np.ones(_PLANTED // 8)


def _table():
    tf = _tf()
    keys = tf.range(_PLANTED // 32, dtype=tf.int64)
    tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys), -1)


def _kernels():
    for step in range(250):
        _tf().nn.leaky_relu(_tensor(), alpha=0.123 + step / 1000)


def _compilations():
    tf = _tf()
    for size in range(1, 25):
        tf.function(lambda x: tf.tanh(x) * 3, jit_compile=True)(tf.ones([size]))


def _forgotten_buffers():
    for _ in range(8):
        ctypes.pythonapi.PyBytes_FromStringAndSize(b"x" * (_PLANTED // 8), ctypes.c_ssize_t(_PLANTED // 8))


HOST_PLANTS = {
    "PREDICTIONS": lambda: PREDICTIONS.extend(np.ones(_PLANTED // 64) for _ in range(8)),
    "BLOBS": lambda: BLOBS.update(image=b"x" * _PLANTED),
    "ROWS": lambda: ROWS.extend({"step": n, "loss": n / 3} for n in range(40_000)),
    "_features": lambda: _features(1),
    "Owner.shared": lambda: setattr(Owner, "shared", bytearray(b"x" * _PLANTED)),
    "SINK": lambda: SINK(np.ones(_PLANTED // 8)),
    "<lookup tables>": _table,
    "<kernel cache>": _kernels,
    "<XLA cache>": _compilations,
    "<native ": _forgotten_buffers,
}
"""Each key is part of the name of the holder or cause that the report has to give."""


def pytest_addoption(parser):
    parser.addoption("--record")
    parser.addoption("--plant", help="a JSON object that maps node ids to keys of PLANTS or HOST_PLANTS")
    parser.addoption("--mixin", action="store_true")


def pytest_configure(config):
    config.pluginmanager.register(Recorder(config))


def pytest_collection_finish():
    if flags := sys.modules.get("absl.flags"):  # some suites expect absl's own main to have done this
        flags.FLAGS.mark_as_parsed()


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class Recorder:
    def __init__(self, config):
        self.config = config
        self.plants = json.loads(config.getoption("plant") or "{}")
        self.outcomes, self.errors, self.checking = {}, {}, 0.0

    def _timed(self, function):
        def timed(*args, **kwargs):
            start = time.thread_time()
            try:
                return function(*args, **kwargs)
            finally:
                self.checking += time.thread_time() - start

        return timed

    def pytest_sessionstart(self):
        """Time the checker from inside as well, since two runs differ by more than it costs."""
        if self.config.getoption("leakcheck"):
            from leakcheck.engine.check.fixture import FixtureCheck
            from leakcheck.engine.check.one_run import Check
            from leakcheck.pytest_plugin.checker import Checker

            for owner, name in [(Check, "__init__"), (Checker, "_conclude"), (FixtureCheck, "judge")]:
                setattr(owner, name, self._timed(getattr(owner, name)))

    def pytest_collection_modifyitems(self, items):
        """The setUp of tf.test.TestCase empties the kernel cache, so only the last test can leave kernels behind."""
        items.sort(key=lambda item: self.plants.get(item.nodeid) == "<kernel cache>")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self):
        self.at_end = time.process_time(), _peak()

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self, collector, name, obj):
        if self.config.getoption("mixin") and isinstance(obj, type) and issubclass(obj, unittest.TestCase):
            from leakcheck import LeakCheckMixin

            setattr(
                collector.obj, name, type(obj)(name, (LeakCheckMixin, obj), {"__module__": obj.__module__})
            )
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self, item):
        if self.config.getoption("mixin") and isinstance(item.instance, unittest.TestCase):
            assert hasattr(item.instance, "leakcheck_cleanup"), "the mixin was not added"
        if item.nodeid in self.plants:
            (HOST_PLANTS if self.config.getoption("leakcheck_host") else PLANTS)[self.plants[item.nodeid]]()

    def pytest_runtest_logreport(self, report):
        if self.outcomes.get(report.nodeid, "passed") == "passed":
            self.outcomes[report.nodeid] = report.outcome
            if report.failed:
                self.errors[report.nodeid] = report.longreprtext[-1500:]

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self):
        record = {
            "outcomes": self.outcomes,
            "errors": self.errors,
            "cpu": time.process_time(),
            "checking": self.checking,
            "peak": _peak(),
            "at_end": self.at_end,
        }
        Path(self.config.getoption("record")).write_text(json.dumps(record))
