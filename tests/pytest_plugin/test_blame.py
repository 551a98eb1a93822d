"""Which test, or fixture, a real pytest session blames."""

import subprocess
import sys
from xml.etree import ElementTree

KINDS_OF_TEST = """
import asyncio, logging, unittest, warnings
import pytest, tensorflow as tf
from absl.testing import parameterized
from tensorflow.python.framework import combinations
import app, leakcheck

def test_clean(recwarn, caplog, monkeypatch, record_property):
    warnings.warn(UserWarning(tf.ones([2])))
    logging.warning("%s", tf.ones([2]))
    monkeypatch.setattr(app, "LAZY", tf.ones([2]))

@pytest.mark.parametrize("count", [0, 1])
def test_parametrized(count):
    app.KEPT.extend([tf.ones([2])] * count)

@pytest.mark.asyncio
@pytest.mark.parametrize("count", [0, 1])
async def test_async(count):
    await asyncio.sleep(0)
    app.KEPT.extend([tf.ones([2])] * count)

def test_own_failure():
    held = tf.ones([2])
    app.leak()
    assert held is None

def test_after_a_failure():
    tf.ones([2])

def test_skips():
    app.leak()
    pytest.skip()

@pytest.mark.no_leakcheck
def test_exempt():
    app.leak()

@pytest.mark.leakcheck(ignore="app.KEPT*")
def test_marker_ignores():
    app.leak()

@pytest.mark.leakcheck(warmup=1)
def test_marker_warms_up():
    app.OTHER[:1] = app.OTHER or [tf.ones([2])]

@pytest.mark.leakcheck(warm_up=1)
def test_wrong_marker():
    pass

@leakcheck.assert_no_new_tensors
def test_decorated():
    app.leak()

@leakcheck.assert_no_new_tensors(ignore="app.*", warmup=1)
def test_decorator_ignores():
    app.leak()

def test_expects_a_leak():
    with pytest.raises(leakcheck.LeakError), leakcheck.assert_no_new_tensors():
        app.leak()

class TestPlain:
    def test_attribute(self):
        self.kept = tf.ones([2])

class Unit(tf.test.TestCase, parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.weights = tf.Variable(1.0)

    @combinations.generate(combinations.combine(mode=["graph", "eager"]))
    def test_modes(self):
        self.evaluate(tf.ones([2]) + 1)

    def test_leaks(self):
        app.leak()

class Mixed(leakcheck.LeakCheckMixin, unittest.TestCase):
    def test_clean(self):
        self.kept = tf.ones([2])

    def test_leaks(self):
        app.leak()
"""


def test_every_kind_of_test_is_judged_once(session, write, tmp_path):
    write("test_kinds.py", KINDS_OF_TEST)
    done = session("--leakcheck", "--junitxml=junit.xml", "--cov=app")
    leaking = [
        "Mixed::test_leaks",
        "Unit::test_leaks",
        "test_async[1]",
        "test_decorated",
        "test_parametrized[1]",
    ]
    assert done.not_passed == {
        **dict.fromkeys([*leaking, "test_own_failure"], "FAILED"),
        "test_wrong_marker": "ERROR",
    }, done.text
    assert done.blamed("leak") == {"app.KEPT": leaking}
    assert [finding["count"] for finding in done.report["findings"] if finding["kind"] == "leak"] == [5]
    assert list(done.blamed("library")) == ["<instance of test_kinds.TestPlain>"]
    assert "has no option 'warm_up'. Did you mean 'warmup'?" in done.text
    assert "FAILED test_kinds.py::test_async[1] - leakcheck.LeakError: test_async[1] left" in done.text
    case = ElementTree.parse(tmp_path / "junit.xml").find(".//testcase[@name='test_parametrized[1]']")
    assert "app.KEPT" in case.find("failure").text
    assert "EagerTensor float32[2] on CPU:0" in case.find("failure").text


FIXTURES = """
import keras, pytest, tensorflow as tf
import app

@pytest.fixture
def tidy():
    app.leak(app.OTHER)
    yield keras.layers.Dense(2)
    app.OTHER.pop()

@pytest.fixture
def untidy():
    yield
    app.leak()

@pytest.fixture(scope="module", params=[1, 2])
def model():
    layer = keras.layers.Dense(2)
    layer.build([1, 2])
    layer.seen = []
    return layer

@pytest.fixture(scope="module")
def log():
    entries = [tf.ones([2])]
    yield entries.append

@pytest.fixture(scope="class")
def registers():
    app.leak(app.OTHER)
    yield
    app.leak(app.OTHER)

@pytest.fixture(scope="module")
def scope():
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        yield

def test_tidy(tidy):
    tidy(tf.ones([1, 2]))

def test_untidy(untidy):
    pass

def test_uses(model, log):
    model(tf.ones([1, 2]))

def test_adds(log):
    log(tf.ones([2]))

def test_asks_late(request):
    request.getfixturevalue("scope")

def test_scope(scope):
    assert tf.distribute.has_strategy()

def test_imports():
    import lazy

class TestRegisters:
    def test_first(self, registers):
        pass

    def test_last(self, registers):
        pass

class Shared(tf.test.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.table = [tf.ones([2])]

    def test_reads(self):
        self.table[0] + 1

    def test_writes(self):
        self.table.append(tf.ones([2]))

def test_fails_holding_the_model(model):
    assert not model
"""


def test_fixtures(session, write):
    write("test_fixtures.py", FIXTURES)
    write("lazy.py", "import tensorflow as tf\nTABLE = tf.ones([2])")
    done = session("--leakcheck")
    assert done.not_passed == {
        **dict.fromkeys(["test_untidy", "test_adds", "Shared::test_writes"], "FAILED"),
        **dict.fromkeys(["test_fails_holding_the_model[1]", "test_fails_holding_the_model[2]"], "FAILED"),
        "TestRegisters::test_last": "PASSED ERROR",
    }, done.text
    assert done.blamed("leak") == {
        "app.KEPT": ["test_untidy"],
        "app.OTHER": ["fixture registers"],
        "<fixture log>.__self__": ["test_adds"],
        "test_fixtures.Shared.table": ["Shared::test_writes"],
    }
    assert "test_fixtures.py::fixture registers left 2 tensors alive" in done.text
    assert done.blamed("first-use") == {"import lazy": [], "test_fixtures.Shared.table": []}
    assert done.blamed("state") == {}

    alone = session("--leakcheck", "-k", "test_adds or test_writes")
    assert alone.outcomes == {"test_adds": "FAILED", "Shared::test_writes": "FAILED"}
    assert alone.blamed("leak").items() <= done.blamed("leak").items()


def test_a_rerun_does_not_hide_a_leak(session, write):
    write(
        "test_reruns.py",
        """
        import app, tensorflow as tf
        TRIES = []

        def test_builds_once():
            app.KEPT[:1] = app.KEPT or [tf.ones([2])]

        def test_flaky():
            TRIES.append(float(held := tf.ones([])))
            assert len(TRIES) == 2
        """,
    )
    done = session("--leakcheck", "--reruns=1")
    assert done.outcomes == {"test_builds_once": "FAILED", "test_flaky": "PASSED"}, done.text
    assert [finding["count"] for finding in done.report["findings"]] == [1]


def test_a_marker_acts_without_the_flag(session, write):
    write(
        "test_marked.py",
        """
        import app, pytest

        @pytest.mark.leakcheck
        def test_marked():
            app.leak()

        def test_unmarked():
            app.leak()
        """,
    )
    done = session(json_flag=False)
    assert done.outcomes == {"test_marked": "FAILED", "test_unmarked": "PASSED"}
    assert done.summary.startswith("Checked 1 test: 1 leak")


def test_unasked_it_does_nothing_and_asked_it_imports_no_tensorflow(write, tmp_path):
    write(
        "test_plain.py",
        """
        import sys

        def test_modules(request):
            assert "tensorflow" not in sys.modules
            assert ("leakcheck.engine" in sys.modules) == bool(request.config.getoption("leakcheck"))
        """,
    )
    for flags in ([], ["--leakcheck"]):
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *flags], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
        assert ("= leakcheck =" in done.stdout) == bool(flags)
