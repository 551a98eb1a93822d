"""What the runner releases is exempt, and what it keeps is `library`. The memory itself says which is right."""

import sys

import pytest

# After the session, each test's tensor must be alive exactly if its name says "leak" or "kept".
CONFTEST = """
import gc, app

def pytest_terminal_summary(terminalreporter):
    gc.collect()
    terminalreporter.write_line("alive: " + " ".join(sorted({name for name, ref in app.MADE if ref() is not None})))
"""

APP = """
import os, weakref
from unittest import mock
import tensorflow as tf

MADE, KEPT, TABLE, SHARED = [], [], {}, mock.Mock()

def tensor():
    made = tf.ones([2]) * 2
    MADE.append((os.environ["PYTEST_CURRENT_TEST"].split()[0].rpartition("::")[2], weakref.ref(made)))
    return made

class Lib:
    f = g = h = i = j = staticmethod(lambda x: x)
    def method(self, x):
        return x
"""

PATCHES = """
import contextlib, unittest
from unittest import mock
import pytest, tensorflow as tf
import app
from app import Lib, tensor
from leakcheck import assert_no_new_tensors as checked

@checked
def test_mocker(mocker):
    mocker.patch.object(Lib, "f")
    mocker.patch.object(Lib, "f")
    mocker.patch.dict(app.TABLE, a=tensor())
    mocker.spy(Lib, "method")
    Lib.f(tensor()), Lib().method(tensor()), mocker.stub()(tensor())

@pytest.fixture(params=["with", "finalizer", "stack"])
def patched(request):
    patch = mock.patch.object(Lib, "f", autospec=True)
    if request.param == "with":
        with patch:
            yield
    elif request.param == "stack":
        with contextlib.ExitStack() as stack:
            stack.enter_context(patch)
            yield
    else:
        patch.start()
        request.addfinalizer(patch.stop)
        yield

@checked
def test_fixture(patched):
    Lib.f(tensor())

@mock.patch.multiple(Lib, f=mock.DEFAULT, g=mock.DEFAULT)
@mock.patch.dict(app.TABLE)
@checked
def test_decorators(**mocks):
    app.TABLE["a"] = Lib.f(tensor()), Lib.g(tensor()), tensor()

def test_with_statements():
    with mock.patch.object(Lib, "f"), mock.patch.dict(app.TABLE), checked():
        app.TABLE["a"] = Lib.f(tensor()), tensor()

@mock.patch.object(Lib, "f", mock.Mock())
class TestGiven(unittest.TestCase):
    @checked
    def test_given_kept(self):
        Lib.f(tensor())

    @checked
    @mock.patch.object(Lib, "g", mock.Mock())
    def test_given_below_kept(self):
        Lib.g(tensor())

@checked
class TestStarted(unittest.TestCase):
    def setUp(self):
        self.stopped = mock.patch.object(Lib, "g")
        self.stopped.start()

    def tearDown(self):
        self.stopped.stop()

    def test_cleanup_and_teardown(self):
        patch = mock.patch.object(Lib, "f")
        patch.start()
        self.addCleanup(patch.stop)
        Lib.f(tensor()), Lib.g(tensor())

    def test_stopall(self):
        mock.patch.object(Lib, "f").start()
        self.addCleanup(mock.patch.stopall)
        Lib.f(tensor())

    def test_zz_never_stopped_leak(self):
        self.forgotten = mock.patch.object(Lib, "h")
        self.forgotten.start()
        Lib.h(tensor())

@pytest.fixture
def forgotten():
    patch = mock.patch.object(Lib, "i")
    yield patch.start()

@checked
def test_never_stopped_leak(forgotten):
    Lib.i(tensor())

@mock.patch.object(Lib, "f", app.SHARED)
@checked
def test_long_lived_mock_leak():
    Lib.f(tensor())

@mock.patch.object(app, "tf_alias", app.SHARED, create=True)
@checked
def test_same_namespace_leak():
    app.tf_alias(tensor())

@mock.patch.object(Lib, "f")
@checked
def test_second_holder_leak(f):
    app.KEPT.append(f)
    Lib.f(tensor())

@checked
def test_monkeypatch_leak(monkeypatch):
    monkeypatch.setattr(Lib, "f", app.KEPT)
    Lib.f.append(tensor())

@checked
def test_restored_value_leak(mocker):
    app.KEPT.append(tensor())
    mocker.patch.object(app, "KEPT", [])

@checked
def test_dict_patched_earlier_leak():
    app.TABLE["b"] = tensor()

@pytest.fixture(scope="module")
def wide():
    with mock.patch.object(Lib, "j") as mocked:
        yield
        app.KEPT.append(mocked)

@checked
def test_wide_patch_leak(wide):
    Lib.j(tensor())
"""

LOOPS = """
import asyncio, contextvars, unittest
import pytest, leakcheck, app
from app import tensor

VARIABLE = contextvars.ContextVar("variable")

async def infer():
    return tensor()

async def wait_for_ever():
    held = tensor()
    await asyncio.sleep(1000)

class Bodies:
    async def test_gather(self):
        await asyncio.gather(infer(), infer())

    async def test_thread(self):
        await asyncio.to_thread(tensor)

    async def test_wait(self):
        await asyncio.wait([asyncio.ensure_future(asyncio.wait_for(infer(), 9)) for _ in range(2)])

    async def test_task_leak(self):
        app.KEPT.append(asyncio.ensure_future(infer()))
        await app.KEPT[-1]

@leakcheck.assert_no_new_tensors
class TestDecorated(Bodies, unittest.IsolatedAsyncioTestCase):
    pass

@pytest.mark.asyncio
@leakcheck.assert_no_new_tensors
class TestPlain(Bodies):
    pass

class TestMixin(leakcheck.LeakCheckMixin, Bodies, unittest.IsolatedAsyncioTestCase):
    async def test_context_variable(self):
        VARIABLE.set(tensor())

    async def test_cancelled(self):
        asyncio.ensure_future(wait_for_ever())
        await asyncio.sleep(0)

class TestWarm(TestMixin):
    leakcheck_warmup = 1
"""

KEEPS = """
'''
>>> from app import tensor
>>> tensor()  # doctest: +ELLIPSIS
<tf.Tensor...>
'''
import logging, unittest
import pytest, tensorflow as tf
from app import tensor

def second():
    '''
    >>> 1
    1
    '''

class TestModel:
    def setup_method(self):
        self.weights = tensor()

    def test_one_kept(self): pass
    def test_two_kept(self): pass

class TestWayOut(TestModel):
    test_one_kept = test_two_kept = None
    def teardown_method(self): vars(self).clear()
    def test_way_out(self): pass

class TestCase(unittest.TestCase):
    def test_dropped(self):
        self.weights = tensor()

def test_property_kept(record_property): record_property("loss", tensor())
def test_number(record_property): record_property("loss", tensor().numpy())
def test_config_kept(request): request.config.stash[pytest.StashKey()] = tensor()
def test_session_kept(request): request.session.results = [tensor()]
def test_module_kept(request): request.node.parent.results = [tensor()]

@pytest.fixture(scope="module")
def wide(): pass

def test_judged_before_the_log_is_dropped(wide): logging.warning("%s", tf.ones([2]))
"""


@pytest.fixture
def run(session, write):
    write("app.py", APP)
    write("conftest.py", CONFTEST)

    def run_file(text, *arguments):
        write("test_it.py", text)
        done = session("test_it.py", *arguments)
        alive = next(line for line in done.text.splitlines() if line.startswith("alive:")).split()[1:]
        names = {test.rpartition("::")[2] for test in done.outcomes}
        assert set(alive) == {name for name in names if name.endswith(("_leak", "_kept"))}, done.text
        leaks = {test: "FAILED" for test in done.outcomes if test.endswith("_leak")}
        assert done.not_passed == leaks, done.text
        assert done.text.count("LeakError: test") >= len(leaks)
        return done

    return run_file


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--leakcheck"]])
def test_a_patch_is_exempt_if_it_will_be_undone(run, flags):
    assert len(run(PATCHES, "-W", "error::UserWarning", *flags).outcomes) == 19


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the runners have no asyncio.Runner")
def test_the_event_loop_is_exempt_for_what_it_will_drop(run):
    assert len(run(LOOPS).outcomes) == 20


def test_what_pytest_keeps_is_listed_once_and_quietly(run):
    done = run(KEEPS, "--leakcheck", "--doctest-modules", "-W", "error::UserWarning")
    assert done.blamed("library") == {
        "<instance of test_it.TestModel>": ["TestModel::test_one_kept", "TestModel::test_two_kept"],
        "<pytest item>": ["test_property_kept"],
        "<pytest config>": ["test_config_kept"],
        "<pytest session>": ["test_session_kept"],
        "<pytest collector>": ["test_module_kept"],
    }
    assert done.summary.count("`def teardown_method(self): vars(self).clear()`") == 1


@pytest.mark.slow
def test_captured_logs_are_no_host_growth(session, write):
    write(
        "test_logs.py",
        """
        import logging, leakcheck, pytest
        LINES = []

        @pytest.mark.parametrize("keeps", [False, True])
        @leakcheck.assert_no_host_growth
        def test_logs(keeps, caplog):
            for step in range(300):
                logging.getLogger("app").warning("step %d", step)
                if keeps:
                    LINES.append(f"step {step}" * 9)
            assert caplog.text.count("step 299\\n") == len(caplog.records) // 300
        """,
    )
    done = session()
    assert done.not_passed == {"test_logs[True]": "FAILED"} and "<native list" not in done.text
