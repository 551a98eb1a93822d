"""Isolation calls nothing that a test has patched, in a child or in the runner, and misses no outcome."""

import json
from xml.etree import ElementTree

import pytest

from support.isolation_runs import RECORDER, assert_passed

TRAPS = """
import posix, sys
from unittest import mock

NAMES = '''builtins.open builtins.print io.open gc.collect gc.freeze marshal.dumps pickle.dumps pickle.loads
    os._exit os.close os.fspath os.getcwd os.getpid os.kill os.killpg os.listdir os.makedirs os.mkdir os.open
    os.path.exists os.read os.stat os.waitpid os.write pathlib.Path.exists select.poll shutil.rmtree socket.socket
    socket.socketpair subprocess.Popen tempfile.mkdtemp time.monotonic time.perf_counter
    time.sleep time.time'''.split()

def trap(name, real):
    def call(*args, **kwargs):
        if sys._getframe(1).f_globals["__name__"].startswith("leakcheck"):
            posix.write(posix.open("called", posix.O_WRONLY | posix.O_CREAT | posix.O_APPEND), name.encode())
        return real(*args, **kwargs)
    return call

def set_traps():
    from pkgutil import resolve_name
    for name, real in [(name, resolve_name(name)) for name in NAMES]:
        mock.patch(name, trap(name, real)).start()
"""


def called(runs):
    return (runs.folder / "called").read_text() if (runs.folder / "called").exists() else ""


def test_under_pytest(runs, write):
    write("traps.py", TRAPS)
    write(
        "test_it.py",
        """
        import sys, freezegun, pytest, traps
        from unittest import mock
        isolate = pytest.mark.leakcheck_isolate

        @isolate
        def test_leaves_patches(): traps.set_traps()
        @isolate
        def test_fakes_files(fs): fs.create_file("/a/b")
        @isolate
        def test_fails_with_open_mocked(monkeypatch):
            monkeypatch.setattr("builtins.open", mock.mock_open())
            pytest.fail("mine", pytrace=False)

        @pytest.fixture(scope="class")
        def fakes(fs_class):
            with freezegun.freeze_time("2020-01-01"):
                yield

        class TestFakesInTheRunner:
            def test_in_place(self, fakes): pass
            @isolate(fresh=True)
            def test_fresh(self): pass
            @isolate(timeout=1)
            def test_hangs(self):
                while True: pass

        def test_patches_the_runner(): traps.set_traps()
        @isolate
        def test_forked_after_that(): pass
        @isolate(fresh=True)
        def test_fresh_after_that(): pass
        """,
    )
    run = runs.pytest("-ppyfakefs.pytest_plugin")
    assert "2 failed, 7 passed" in run.stdout and "timed out after 1 s" in run.stdout, run.stdout
    assert called(runs) == ""


@pytest.mark.parametrize(
    "patch",
    ["traps.set_traps()", "freezegun.freeze_time('2020-01-01').start(); Patcher().setUp()"],
    ids=["traps", "fakes"],
)
def test_under_unittest_and_for_a_plain_call(runs, write, patch):
    write("traps.py", TRAPS)
    write(
        "script.py",
        f"""
        import sys, unittest, freezegun, traps
        from pyfakefs.fake_filesystem_unittest import Patcher
        from leakcheck import isolated

        @isolated
        def double(n):
            {patch}
            return 2 * n

        @isolated
        class Test(unittest.TestCase):
            def test_fails(self):
                {patch}
                self.fail("mine")

        if __name__ == "__main__":
            {patch}
            result = Test("test_fails").run()
            print(double(2), len(result.failures), len(result.errors))
        """,
    )
    assert (runs.python("script.py").stdout, called(runs)) == ("4 1 0\n", "")


def test_a_report_that_does_not_arrive_is_an_error(runs, write):
    write("conftest.py", RECORDER)
    write(
        "test_it.py",
        """
        import unittest, leakcheck, pytest
        from leakcheck.isolation.spool import Spool

        def lose(*kinds):
            post = Spool.post
            Spool.post = lambda self, event: None if type(event).__name__ in kinds else post(self, event)

        @leakcheck.isolated
        def test_lost(): lose("Reported")
        @leakcheck.isolated
        def test_arrives(): lose()

        @leakcheck.isolated
        def function(*kinds): lose(*kinds)
        def test_call():
            function()
            with pytest.raises(RuntimeError, match="without reporting an outcome"):
                function("Returned")

        @leakcheck.isolated
        class Case(unittest.TestCase):
            __test__ = False
            def lost(self): lose("ResultCall")
            def arrives(self): lose()
        def test_unittest():
            assert Case("arrives").run().wasSuccessful()
            assert "without reporting an outcome" in Case("lost").run().errors[0][1]
        """,
    )
    run = runs.pytest()
    assert runs.failures() == {
        ("test_lost", "call"): "The test's process ended without reporting the outcome."
    }, run.stdout


def test_what_a_test_records_in_plugins_arrives(runs, write):
    write(
        "test_it.py",
        """
        import pytest

        @pytest.fixture(scope="session", autouse=True)
        def machine(record_testsuite_property): record_testsuite_property("machine", "<a>")

        def test_records(record_testsuite_property, record_xml_attribute, record_property):
            record_testsuite_property("suite", 1)
            record_xml_attribute("owner", "a&b")
            record_property("loss", 0.5)

        @pytest.mark.parametrize("n", [3])
        def test_times(benchmark, n):
            benchmark.extra_info["batch"] = 8
            benchmark.pedantic(abs, [n], rounds=4)
        """,
    )
    flags = ["--junitxml=out.xml", "-ojunit_family=xunit1", "-ppytest_benchmark.plugin"]
    flags += ["--benchmark-json=times.json", "--benchmark-cprofile=cumtime"]
    assert_passed(runs.pytest("--leakcheck-isolate", *flags), 2)
    root = ElementTree.parse(runs.folder / "out.xml")
    properties = [(each.get("name"), each.get("value")) for each in root.iter("property")]
    assert properties == [("machine", "<a>"), ("suite", "1"), ("loss", "0.5")]
    assert [case.get("owner") for case in root.iter("testcase")] == ["a&b", None]
    (times,) = json.loads((runs.folder / "times.json").read_text())["benchmarks"]
    assert (times["params"], times["extra_info"], times["stats"]["rounds"]) == ({"n": 3}, {"batch": 8}, 4)
    assert times["cprofile"]
