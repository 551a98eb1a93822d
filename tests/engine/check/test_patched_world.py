"""Whatever a test patches or freezes, a check calls none of its mocks and gives the same verdict."""

import pytest

PRELUDE = """
import builtins, contextlib, gc, io, os, pickle, sys, threading, time, warnings
from unittest import mock
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"
import tensorflow as tf
import leakcheck

KEPT, CALLED = [], set()
threading.Thread(target=threading.Event().wait, daemon=True).start()  # a check waits for other threads
tf.random.normal([2])

@contextlib.contextmanager
def mocks():
    def refuse(name, real):
        def call(*args, **kwargs):
            caller = sys._getframe(1)
            while not caller.f_globals["__name__"].startswith(("leakcheck", "__main__", "importlib", "tensorflow")):
                caller = caller.f_back
            if caller.f_globals["__name__"].startswith("leakcheck"):
                CALLED.add(f"{name} from {caller.f_code.co_name}")
            return real(*args, **kwargs)
        return call

    with contextlib.ExitStack() as stack:
        for module in (gc, time, os, os.path, pickle):
            for name, real in list(vars(module).items()):
                if callable(real) and not isinstance(real, type) and not name.startswith("_"):
                    stack.enter_context(mock.patch.object(module, name, refuse(name, real)))
        for module in (builtins, io):
            stack.enter_context(mock.patch.object(module, "open", refuse("open", open)))
        yield

def frozen():
    from freezegun import freeze_time
    return freeze_time("2024-01-01", ignore=["tensorflow", "keras"])

def fake_files():
    from pyfakefs.fake_filesystem_unittest import Patcher
    return Patcher()

def verdict(check, body):
    try:
        check(body)()
    except leakcheck.LeakError as error:
        return error.report.findings[0].holder

def monitored(body):
    def loop():
        with leakcheck.Monitor() as monitor:
            for _ in range(40):
                body()
                monitor.step()
    return loop

def verdicts():
    sites = leakcheck.assert_no_new_tensors(creation_sites=True)
    with warnings.catch_warnings():
        warnings.simplefilter("error", leakcheck.NotMeasuredWarning)
        for check in (sites, leakcheck.assert_no_device_growth, monitored):
            assert verdict(check, lambda: KEPT.append(tf.random.normal([64]))) == "__main__.KEPT"
            assert verdict(check, lambda: tf.random.normal([64]) is None) is None
"""


@pytest.mark.slow
@pytest.mark.parametrize("patch", ["mocks", "frozen", "fake_files"])
def test_checks_that_are_first_used_under_a_patch(patch, python):
    code = f"with {patch}(): verdicts()\nverdicts()\nwith {patch}(): verdicts()\nprint(sorted(CALLED))"
    done = python("-c", PRELUDE + code, timeout=100)
    assert done.stdout == "[]\n", done.stderr
