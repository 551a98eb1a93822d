"""A dying test fails alone, and nothing outlives a run."""

import os
import signal

import pytest

from support import leftovers
from support.isolation_runs import RECORDER, assert_passed

HEADER = """
import atexit, ctypes, os, resource, signal, subprocess, sys, time
import pytest
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""

DEATHS = {
    "segfault": ("ctypes.string_at(0)", "was killed by SIGSEGV"),
    "abort": ("os.abort()", "was killed by SIGABRT"),
    "exit_0": ("os._exit(0)", "exited with status 0"),
    "exit_3": ("os.closerange(3, 256); os._exit(3)", "exited with status 3"),
    "kill": ("subprocess.Popen(['sleep', '600']); os.kill(os.getpid(), 9)", "was killed by SIGKILL"),
    "group": ("os.killpg(0, signal.SIGTERM)", "was killed by SIGTERM"),
}


@pytest.mark.parametrize("args", [[], ["-s"], ["--capture=sys"], ["--leakcheck-isolate-fresh"]], ids=" ".join)
def test_each_death_fails_one_test_with_its_cause_and_last_output(runs, write, args):
    tests = [
        f"def test_{name}():\n    print('out of {name}'); print('err', file=sys.stderr); {code}\n"
        for name, (code, _) in DEATHS.items()
    ]
    write("test_it.py", HEADER + "".join(tests) + "def test_last(): print('clean')")
    write("conftest.py", RECORDER)
    assert f"{len(DEATHS)} failed, 1 passed" in runs.pytest("--leakcheck-isolate", *args).stdout
    failures = runs.failures()
    for name, (_, cause) in DEATHS.items():
        text = failures[f"test_{name}", "call"]
        assert text.startswith(f"The test's process {cause}")
        assert text.endswith(f"Last stdout:\nout of {name}\n\nLast stderr:\nerr")
    assert "in test_segfault" in failures["test_segfault", "call"]
    assert "pluggy" not in failures["test_segfault", "call"]
    assert runs.reports()[-1][4] == ("" if "-s" in args else "clean\n")


def test_a_death_is_charged_to_its_phase(runs, write):
    write("conftest.py", RECORDER)
    write(
        "test_it.py",
        HEADER
        + """
@pytest.fixture
def early(): os._exit(1)
@pytest.fixture
def late():
    yield
    os._exit(2)
def test_setup(early): pass
def test_teardown(late): pass
def test_exit_handler(): atexit.register(os._exit, 3)
@pytest.mark.xfail
def test_xfail(): os._exit(4)
def test_host(): os.kill(os.getppid(), 9); time.sleep(600)
def test_server():
    with open(f"/proc/{os.getppid()}/stat") as stat:
        os.kill(int(stat.read().rpartition(")")[2].split()[1]), 9)
def test_its_own_fork():
    if os.fork():
        os.wait()
def test_leaves_a_process(): subprocess.Popen(["sleep", "600"])
""",
    )
    write("test_next.py", "def test_next(): pass")
    run = runs.pytest("--leakcheck-isolate")
    assert runs.failures() == {
        ("test_setup", "setup"): "The test's process exited with status 1.",
        ("test_teardown", "teardown"): "The test's process exited with status 2.",
        (
            "test_exit_handler",
            "teardown",
        ): "The test's process exited with status 3 after the test had ended.",
        ("test_xfail", "call"): "The test's process exited with status 4.",
        ("test_host", "call"): "The test's process was stopped, because the process that forked it died.",
    }
    assert "2 failed, 6 passed, 3 errors" in run.stdout


@pytest.mark.slow
def test_a_time_out_says_where_the_test_was(runs, write):
    write("conftest.py", RECORDER)
    write(
        "test_it.py",
        HEADER
        + """
def test_native(): print("stuck"); ctypes.PyDLL(None).sleep(600)
def test_deaf():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(600)
@pytest.mark.leakcheck_isolate(timeout=600)
def test_allowed_longer(): time.sleep(2.2)
""",
    )
    assert "2 failed, 1 passed" in runs.pytest("--leakcheck-isolate", "--leakcheck-isolate-timeout=2").stdout
    native, deaf = runs.failures().values()
    assert "timed out after 2 s" in native and "in test_native" in native and native.endswith("stuck")
    assert "timed out after 2 s" in deaf


def test_another_plugins_time_out_in_the_parent_fails_the_test(runs, write):
    write(
        "conftest.py",
        RECORDER
        + """
import os, signal, pytest
def pytest_configure(config):
    if not getattr(config, "leakcheck_child", False):
        signal.signal(signal.SIGUSR1, lambda *_: pytest.fail("Timeout"))
        (config.rootpath / "pid").write_text(str(os.getpid()))
""",
    )
    write(
        "test_it.py",
        HEADER
        + """
def test_slow(): os.kill(int(open("pid").read()), signal.SIGUSR1); time.sleep(600)
def test_next(): pass
""",
    )
    assert " 1 passed" in runs.pytest("--leakcheck-isolate").stdout
    assert list(runs.failures().values()) == ["The test's process was stopped: Timeout"]


HANGS = """
@pytest.fixture
def tidy():
    yield
    open("tidied", "w").close()

def running(): open("running", "w").close()

def test(tidy):
    subprocess.Popen(["sleep", "600"])
    {}
"""


@pytest.mark.parametrize(
    ("number", "hang", "fresh"),
    [
        (signal.SIGINT, "while True: running(); time.sleep(0.05)", False),
        (signal.SIGINT, "while True: running(); time.sleep(0.05)", True),
        (signal.SIGINT, "signal.signal(2, signal.SIG_IGN); running(); time.sleep(600)", False),
        (signal.SIGTERM, "running(); time.sleep(600)", False),
        (9, "running(); ctypes.PyDLL(None).sleep(600)", False),
        (9, "running(); ctypes.PyDLL(None).sleep(600)", True),
    ],
    ids=["ctrl-c", "ctrl-c-fresh", "ctrl-c-unheard", "terminated", "killed", "killed-fresh"],
)
def test_the_end_of_the_parent_is_the_end_of_all(runs, write, number, hang, fresh):
    write("test_it.py", HEADER + HANGS.format(hang))
    # A shell's background job ignores SIGINT, and its children would inherit that.
    main = "import signal, pytest; signal.signal(2, signal.default_int_handler); exit(pytest.main())"
    with runs.start("-c", main, "--leakcheck-isolate", f"-oleakcheck_isolate_fresh={fresh}") as parent:
        assert leftovers.eventually((runs.folder / "running").exists)
        assert len(leftovers.processes(runs.tag)) >= 4
        os.killpg(parent.pid, number)
        output, _ = parent.communicate(timeout=120)
    runs.assert_nothing_left()
    if number == signal.SIGINT:
        assert (parent.returncode, "KeyboardInterrupt" in output) == (2, True), output
    if "0.05" in hang:
        assert (runs.folder / "tidied").exists()


def test_a_parent_killed_during_an_import_leaves_nothing(runs, write):
    write(
        "test_it.py",
        """
        import os, time
        if os.path.exists("seen"):
            open("running", "w").close()
            time.sleep(600)
        open("seen", "w").close()
        def test(): pass
        """,
    )
    with runs.start("-m", "pytest", "--leakcheck-isolate") as parent:
        assert leftovers.eventually((runs.folder / "running").exists)
        parent.kill()
    runs.assert_nothing_left()


def test_descriptors_do_not_pile_up(runs, write):
    write(
        "test_it.py",
        HEADER
        + """
COUNTS = []
ISOLATE = pytest.mark.leakcheck_isolate
@pytest.mark.parametrize("n", [pytest.param(n, marks=ISOLATE) if n % 20 else n for n in range(61)])
def test(n):
    if n % 20 == 7:
        os._exit(1)
    count = len(os.listdir("/proc/self/fd"))
    COUNTS.append(count)
    if n % 20:
        with open("counts", "a") as file:
            print(count, file=file)
    assert n < 60 or COUNTS[1] == COUNTS[2] == COUNTS[3]
""",
    )
    assert "3 failed, 58 passed" in runs.pytest("-Werror").stdout
    assert len(set((runs.folder / "counts").read_text().split())) == 1


def test_a_module_that_ignores_its_children_does_not_hide_their_end(runs, write):
    write(
        "test_it.py",
        HEADER
        + """
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
def test(): assert signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
""",
    )
    assert_passed(runs.pytest("--leakcheck-isolate"), 1)
