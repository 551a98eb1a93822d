"""What pytest shows of an isolated test is what it shows of the same test in place."""

import re
from xml.etree import ElementTree

import pytest

from support.isolation_runs import RECORDER, assert_passed

EVERYTHING = '''
import logging, os, sys, threading, unittest, warnings
import pytest

class Careful(UserWarning):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")

@pytest.fixture
def noisy():
    print("up")
    yield
    print("down")

@pytest.fixture
def broken_setup():
    raise KeyError("early")

@pytest.fixture
def broken_teardown():
    yield
    raise KeyError("late")

def test_output(noisy, record_property, request):
    print("caf\\u00e9")
    if request.config.option.capture == "fd":
        os.write(2, b"native \\xff\\n")
    logging.warning("logged")
    record_property("size", 3)
    record_property("type", threading.Thread)

def test_assertion():
    assert {"a": [1, 2]} == {"a": [1, 3]}

def test_chained():
    try:
        1 / 0
    except ZeroDivisionError as error:
        raise ValueError("second") from error

def test_setup(broken_setup): pass
def test_teardown(broken_teardown): pass
def test_skip(): pytest.skip("not today")
def test_system_exit(): sys.exit(3)

@pytest.mark.skip(reason="marked")
def test_marked_skip(): pass

@pytest.mark.xfail(reason="known")
def test_xfail(): assert 0

@pytest.mark.xfail(strict=True)
def test_xpass(): pass

def test_warns():
    warnings.warn("plain", DeprecationWarning)
    warnings.warn(Careful(1, 2))

@pytest.mark.filterwarnings("error")
def test_warning_as_error(): warnings.warn("fatal")

@pytest.mark.parametrize("text", ["a::b", "[x]", "\\u00e9", "a::b"])
def test_parameters(text): assert text != "[x]"

def test_capsys(capsys):
    print("mine")
    assert capsys.readouterr().out == "mine\\n"

def doubled(x):
    """
    >>> doubled(2)
    5
    """
    return 2 * x

class Old(unittest.TestCase):
    def test_subtests(self):
        for i in range(3):
            with self.subTest("case", i=i):
                self.assertNotEqual(i, 1)

    @unittest.expectedFailure
    def test_expected(self): self.fail()

if hasattr(pytest, "Subtests"):
    def test_subtests(subtests):
        for name in "ab":
            with subtests.test(name=name):
                print("in", name)
                assert name == "a"
'''


def steady(text):
    text = re.sub(r"(?<=doubled) - .*", "", text)  # pytest serialises a doctest's failure as plain text
    return re.sub(r"0x[0-9a-f]+|in \d+\.\d+s.*|^=+ (?=\d+ failed)", "", text, flags=re.MULTILINE)


def junit(path):
    root = ElementTree.parse(path).getroot()
    return [
        (node.tag, node.get("name"), node.get("value"), node.get("message"), steady(node.text or ""))
        for node in root.iter()
    ]


@pytest.mark.parametrize(
    "args",
    [
        # In place, pytest captures its own lines about unittest's subtests.
        ["-rA", "-v", "--doctest-modules", "--deselect=test_it.py::Old::test_subtests"],
        ["-s", "--tb=short"],
        ["--capture=sys", "-x"],
        ["--setup-show", "-k", "output"],
    ],
    ids=" ".join,
)
def test_the_terminal_and_junit_show_the_same(runs, write, args):
    write("test_it.py", EVERYTHING)
    write("conftest.py", RECORDER)
    runs.env["CI"] = "true"  # pytest then gives whole messages in its short summary
    args = [*args, "--junitxml=out.xml", "-ojunit_logging=all", "-ojunit_family=legacy"]
    in_place = runs.pytest(*args)
    expected = junit(runs.folder / "out.xml"), steady(repr(runs.reports()))
    isolated = runs.pytest(*args, "--leakcheck-isolate")
    assert "1 passed" in in_place.stdout or "failed" in in_place.stdout
    assert steady(isolated.stdout) == steady(in_place.stdout)
    assert (junit(runs.folder / "out.xml"), steady(repr(runs.reports()))) == expected
    assert isolated.returncode == in_place.returncode


def test_xdist_gives_the_same_outcomes_and_its_fixtures(runs, write):
    write("test_it.py", EVERYTHING)
    write(
        "test_worker.py",
        """
        import os, threading
        def test(worker_id, tmp_path_factory, request):
            assert request.config.leakcheck_child and threading.active_count() == 1
            assert worker_id == os.environ["PYTEST_XDIST_WORKER"]
            assert tmp_path_factory.getbasetemp().parent.name == "base"
        """,
    )
    in_place = runs.pytest("-rA", "test_it.py")
    spread = runs.pytest("-rA", "-pxdist.plugin", "-n2", "--leakcheck-isolate", "--basetemp=base")

    def outcomes(run):
        return sorted(re.findall(r"^(?:PASSED|FAILED|ERROR|XFAIL|SKIPPED) \S+", run.stdout, re.MULTILINE))

    assert outcomes(spread) == sorted([*outcomes(in_place), "PASSED test_worker.py::test"])
    assert "Careful: 1 and 2" in spread.stdout


def test_logs_reach_the_terminal_and_the_log_file(runs, write):
    write(
        "test_it.py",
        """
        import logging, pytest
        def test_before(): logging.warning("one")
        @pytest.mark.leakcheck_isolate
        @pytest.mark.parametrize("word", ["two", "three"])
        def test_isolated(word): logging.warning(word)
        def test_after(): logging.warning("four")
        """,
    )
    run = runs.pytest("--log-file=out.log", "--log-file-format=%(message)s", "--log-cli-level=INFO")
    assert (runs.folder / "out.log").read_text().split() == ["one", "two", "three", "four"]
    assert re.findall(r"test_it.py:\d+ (\w+)", run.stdout) == ["one", "two", "three", "four"]


def test_last_failed_survives_an_isolated_run(runs, write):
    write("test_it.py", "def test_good(): pass\ndef test_bad(): assert 0")
    assert "1 failed, 1 passed" in runs.pytest("--leakcheck-isolate", "--cache-clear").stdout
    assert " 1 failed in" in runs.pytest("--leakcheck-isolate", "--lf").stdout


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("pytest.exit('enough', 7)", 7, "Exit: enough"),
        ("raise KeyboardInterrupt", 2, "KeyboardInterrupt"),
        ("request.session.shouldstop = 'enough'", 2, "Interrupted: enough"),
    ],
)
def test_a_test_can_end_the_session(runs, write, body, status, words):
    write(
        "test_it.py",
        f"""
        import pytest
        @pytest.fixture
        def tidy():
            yield
            open("tidied", "w").close()
        def test_first(request, tidy): {body}
        def test_second(): open("went on", "w").close()
        """,
    )
    run = runs.pytest("--leakcheck-isolate")
    assert (run.returncode, words in run.stdout) == (status, True), run.stdout
    assert (runs.folder / "tidied").exists() and not (runs.folder / "went on").exists()


def test_other_plugins_work_in_the_child(runs, write):
    write(
        "test_it.py",
        """
        import asyncio, random, leakcheck, pytest
        TRIES = []

        @pytest.mark.flaky(reruns=2)
        def test_flaky():
            TRIES.append(1)
            assert len(TRIES) == 2

        @pytest.mark.asyncio
        @leakcheck.isolated
        async def test_async(request):
            await asyncio.sleep(0)
            assert request.config.leakcheck_child

        def test_seed(request): print("child's seed", request.config.getoption("randomly_seed"))
        """,
    )
    del runs.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"], runs.env["PYTEST_PLUGINS"]
    run = runs.pytest(
        "--leakcheck-isolate", "-rP", "-Werror", "-oasyncio_default_fixture_loop_scope=function"
    )
    assert "3 passed, 1 rerun" in run.stdout, run.stdout
    assert "child's seed " + re.search(r"--randomly-seed=(\d+)", run.stdout)[1] in run.stdout
    assert "fresh process" not in run.stdout


def test_a_plugins_attribute_on_a_report_comes_back(runs, write):
    write(
        "conftest.py",
        """
        import os, pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport():
            report = yield
            report.extra = {"pid": os.getpid(), "rows": [(1, "a")], "odd": lambda: 0}
            return report
        def pytest_runtest_logreport(report):
            assert report.extra["pid"] != os.getpid() and report.extra["rows"] == [(1, "a")]
            assert report.extra["odd"].startswith("<function")
        """,
    )
    write("test_it.py", "def test(): pass")
    assert_passed(runs.pytest("--leakcheck-isolate"), 1)


def test_much_output_does_not_block(runs, write):
    write("test_it.py", "def test(): print('\\u00e9' * 3_000_000)")
    for args in (["-s"], ["-rP"]):
        assert runs.pytest("--leakcheck-isolate", *args).stdout.count("\u00e9") == 3_000_000


def test_the_debugger_is_declined_in_words(runs, write):
    write("test_it.py", "def test(): assert 0")
    run = runs.pytest("--leakcheck-isolate", "--pdb")
    assert "1 failed" in run.stdout and run.stdout.count("debugger cannot enter") == 1
