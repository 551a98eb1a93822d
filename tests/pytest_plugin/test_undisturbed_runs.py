"""The checker neither repeats a failure, nor fails a run that only reports, nor takes what a teardown needs."""

import pytest

FAILING = """
import unittest, pytest, leakcheck, app
RUNS = []

@leakcheck.assert_no_new_tensors(warmup=2)
def test_decorated(subtests):
    RUNS.append("decorated"), app.leak()
    with subtests.test():
        assert False

@pytest.mark.leakcheck(warmup=2)
def test_marked(subtests):
    RUNS.append("marked"), app.leak()
    with subtests.test():
        assert False

@pytest.mark.leakcheck(warmup=2)
class TestCase(unittest.TestCase):
    def test_fails(self):
        RUNS.append("fails"), app.leak()
        self.fail()

    def test_passes(self):
        RUNS.append("passes")

def test_runs():
    assert RUNS == ["decorated", "marked", "fails", "passes", "passes", "passes"]
"""

WARNS = """
import gc, tensorflow as tf, leakcheck

def test_library():
    tf.function(tf.nn.silu)(tf.ones([2]))

@leakcheck.assert_no_new_tensors
def test_decorated():
    tf.function(tf.nn.silu)(tf.ones([2]))

def test_unmeasured():
    gc.freeze()
"""

MIXIN = """
import unittest, weakref, pytest, leakcheck, tensorflow as tf, app
CASES, MADE = [], []

class TestCase(leakcheck.LeakCheckMixin, unittest.TestCase):
    @pytest.fixture(autouse=True)
    def afterwards(self):
        yield
        assert self.weights.shape == []

    def setUp(self):
        self.weights = tf.Variable(1.0)
        CASES.append(self), MADE.append(weakref.ref(self.weights)), app.leak()

    def tearDown(self):
        self.weights.assign(0.0), app.KEPT.pop()

    def test_passes(self):
        pass

    def test_fails(self):
        self.fail()

def test_the_memory_is_back():
    assert [vars(case).get("weights") for case in CASES] == [None, None] and MADE[1]() is None

class Debugger:
    def __init__(self, *args, **kwargs): pass
    def reset(self): pass
    def interaction(self, frame, traceback):
        self.quitting = False
        print("the debugger sees", CASES[-1].weights.numpy())
"""

TIMEOUTS = """
import signal, pytest, app
from leakcheck.heap import _native

def on_alarm(*_):
    raise TimeoutError("deadline")

def alarm_in_next_search():
    def search(*args, **kwargs):
        _native.search = real
        signal.raise_signal(signal.SIGUSR1)

    real, _native.search = _native.search, search
    signal.signal(signal.SIGUSR1, on_alarm)

def test_own_verdict():
    app.leak(), alarm_in_next_search()

def test_between():
    pass

@pytest.fixture(scope="module")
def wide():
    yield app.leak()
    alarm_in_next_search()

def test_fixture_verdict(wide):
    pass
"""


def test_a_failing_test_runs_once_and_is_not_judged(session, write):
    pytest.importorskip("_pytest.subtests")
    write("test_it.py", FAILING)
    done = session()
    assert done.not_passed == dict.fromkeys(
        ["test_decorated", "test_marked", "TestCase::test_fails"], "FAILED"
    )
    assert "LeakError" not in done.text


@pytest.mark.parametrize(
    ("flags", "failures"),
    [
        (["--leakcheck-fail-on=none"], 0),
        (["--leakcheck-baseline=leaks.json", "--leakcheck-update-baseline"], 0),
        ([], 3),
    ],
)
def test_a_run_that_only_reports_passes_when_warnings_are_errors(session, write, flags, failures):
    write("test_it.py", WARNS)
    done = session("--leakcheck", "-W", "error::UserWarning", *flags)
    assert (len(done.outcomes), len(done.not_passed)) == (3, failures), done.text
    assert "1 library finding, 1 test not measured" in done.summary


@pytest.mark.parametrize("flags", [[], ["--pdb", "--pdbcls=test_it:Debugger"]])
def test_the_mixin_frees_attributes_after_the_last_teardown(session, write, flags):
    write("test_it.py", MIXIN)
    done = session(*flags)
    assert (len(done.outcomes), done.not_passed) == (3, {"TestCase::test_fails": "FAILED"}), done.text
    assert ("the debugger sees 1.0" in done.text) == bool(flags)


def test_a_timeout_during_a_verdict_is_that_tests_error(session, write):
    write("test_it.py", TIMEOUTS)
    done = session("--leakcheck")
    assert done.not_passed == dict.fromkeys(["test_own_verdict", "test_fixture_verdict"], "PASSED ERROR")
    assert (done.code, done.outcomes["test_between"]) == (1, "PASSED")
    assert "TimeoutError: deadline" in done.text
