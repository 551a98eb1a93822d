"""Where a fork would not do, each test still runs, and the reason is given once."""

import pytest

from leakcheck.tf.startup import process
from support.isolation_runs import assert_passed

WHO_IMPORTED = """
import os, pytest
IMPORTER = os.getpid()
@pytest.mark.parametrize("n", range(2))
def test(n, request):
    assert request.config.leakcheck_child
    assert (IMPORTER == os.getpid()) == {}
"""


def test_by_default_a_module_is_imported_once_and_forked(runs, write):
    write("test_it.py", WHO_IMPORTED.format(False))
    run = runs.pytest("--leakcheck-isolate")
    assert_passed(run, 2)
    assert "leakcheck:" not in run.stdout


@pytest.mark.parametrize(
    ("conftest", "reason"),
    [
        ("import os; del os.fork", "this platform has no fork"),
        ("import sys; sys.platform = 'darwin'", "not safe on darwin"),
    ],
)
def test_without_a_safe_fork_each_test_gets_an_interpreter(runs, write, conftest, reason):
    write("conftest.py", conftest)
    write("test_it.py", WHO_IMPORTED.format(True) + "    assert os.getsid(0) == os.getpid()")
    run = runs.pytest("--leakcheck-isolate")
    assert_passed(run, 2)
    assert run.stdout.count("starts a fresh interpreter") == run.stdout.count(reason) == 1


@pytest.mark.parametrize("args", [[], ["-pxdist.plugin", "-n2"]], ids=["serial", "xdist"])
def test_a_module_that_starts_a_thread_keeps_it(runs, write, args):
    write(
        "test_it.py",
        """
        import concurrent.futures, pytest
        POOL = concurrent.futures.ThreadPoolExecutor(1, "helper")
        POOL.submit(int).result()
        @pytest.mark.parametrize("n", range(4))
        def test(n): assert POOL.submit(abs, -n).result(60) == n
        """,
    )
    run = runs.pytest("--leakcheck-isolate", *args)
    assert_passed(run, 4)
    assert run.stdout.count("Loading test_it.py started the thread 'helper_0'") == 1


def test_a_conftest_that_starts_a_native_thread_is_blamed_once(runs, write):
    write(
        "conftest.py",
        """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
        """,
    )
    for name in "ab":
        write(f"test_{name}.py", WHO_IMPORTED.format(True))
    run = runs.pytest("--leakcheck-isolate")
    assert_passed(run, 4)
    assert (
        run.stdout.count("leakcheck: ") == run.stdout.count("conftest.py or a plugin started a native") == 1
    )


def test_the_threads_of_numpy_are_no_obstacle(runs, write):
    write(
        "test_it.py",
        "import numpy\nx = numpy.ones((500, 500))\nx @ x" + WHO_IMPORTED.format(False) + "    x @ x",
    )
    assert_passed(runs.pytest("--leakcheck-isolate", "--leakcheck-isolate-timeout=100"), 2)


def test_an_open_gpu_driver_forbids_the_fork(monkeypatch):
    entries = {"task": ["python\n"], "fd": ["/dev/null"]}
    monkeypatch.setattr(process.private, "is_loaded", bool)
    monkeypatch.setattr(process, "_entries", lambda folder, read: entries[folder])
    assert process.started() is None
    entries["fd"].append("/dev/nvidiactl")
    assert "CUDA" in process.started()
    entries.update(fd=[], task=["cuda-EvtHandlr\n"])
    assert "CUDA" in process.started()
