"""`@isolated` with no pytest."""

import re

import pytest

EVERYTHING = """
import asyncio, os, sys, threading, unittest, warnings
from unittest import mock
import leakcheck

isolated = leakcheck.isolated if os.environ["ISOLATE"] else lambda test: test

class Odd(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")
        self.lock = threading.Lock()

def helper():
    raise Odd(1, 2)

class Outcomes(unittest.TestCase):
    @isolated
    def test_output(self):
        print("out", flush=True)

    @isolated
    def test_failure(self):
        print("before the failure", file=sys.stderr)
        self.assertEqual([1, 2], [1, 3])

    @isolated
    def test_error(self):
        try:
            helper()
        except Odd as error:
            raise KeyError("second") from error

    @isolated
    def test_cleanup(self):
        self.addCleanup(helper)

    @isolated
    def test_skip(self):
        self.skipTest("not today")

    @unittest.skip("marked")
    @isolated
    def test_marked_skip(self): pass

    @unittest.expectedFailure
    @isolated
    def test_expected(self): self.fail()

    @isolated
    @unittest.expectedFailure
    def test_unexpected(self): pass

    @isolated
    def test_subtests(self):
        for i in range(3):
            with self.subTest("case", i=i, name=str(i)):
                if i == 2:
                    self.skipTest("two")
                self.assertNotEqual(i, 1)

    @isolated
    def test_warning(self):
        warnings.warn("old", DeprecationWarning)

    @mock.patch("os.altsep", "!")
    @isolated
    def test_patched(self):
        self.assertNotEqual(os.altsep, "!")

class Async(unittest.IsolatedAsyncioTestCase):
    @isolated
    async def test_async(self):
        await asyncio.sleep(0)
        self.skipTest("it ran")

if __name__ == "__main__":
    unittest.main()
"""


def steady(text):
    """Without times, and the marks under an expression."""
    text = re.sub(r"in \d+\.\d+s", "", text)
    return re.sub(r"^ +[~^]+\n", "", text, flags=re.MULTILINE)


@pytest.mark.parametrize(
    "args", ["-m unittest -v", "test_it.py -b", "-Werror -m unittest -f -k warning -k skip"]
)
def test_unittest_prints_the_same(runs, write, args):
    write("test_it.py", EVERYTHING)
    runs.env["ISOLATE"] = ""
    in_place = runs.python("-u", *args.split())
    runs.env["ISOLATE"] = "1"
    isolated = runs.python("-u", *args.split())
    assert "FAILED (" in in_place.stdout
    assert steady(isolated.stdout) == steady(in_place.stdout)


def test_fixtures_run_in_the_child_only(runs, write):
    write(
        "package/test_it.py",
        """
        import unittest, leakcheck
        from leakcheck.isolation import current
        from . import STATE

        def note(text): print("child" if current.options else "parent", text)

        class Shared:
            @leakcheck.isolated
            def test_from_a_mixin(self): note("mixin")

        class A(unittest.TestCase, Shared):
            def setUp(self): note("setUp")
            def tearDown(self): note("tearDown")
            def test_ordinary(self): STATE.append(1)

        @leakcheck.isolated
        class B(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.made = cls.__name__
                note("setUpClass")
            def test(self):
                self.assertEqual((STATE, self.made), ([], type(self).__name__))
                STATE.append(2)

        class C(B):
            @classmethod
            def setUpClass(cls):
                super().setUpClass()
                note(cls.made)
        """,
    )
    write("package/__init__.py", "STATE = []")
    run = runs.python("-m", "unittest", "package.test_it")
    assert run.returncode == 0, run.stdout
    assert re.findall(r"(?:child|parent) \w+", run.stdout) == [
        *["child setUp", "child mixin", "child tearDown", "parent setUp", "parent tearDown"],
        *["child setUpClass", "child setUpClass", "child C"],
    ]


def test_a_death_fails_one_test(runs, write):
    write(
        "test_it.py",
        """
        import atexit, os, time, unittest, leakcheck
        @leakcheck.isolated
        class T(unittest.TestCase):
            def test_a_kill(self): print("last words"); os.kill(os.getpid(), 9)
            def test_b_exit(self): atexit.register(os._exit, 5)
            @leakcheck.isolated(timeout=0.2)
            def test_c_hang(self): time.sleep(600)
            def test_d_fine(self): pass

        @leakcheck.isolated
        class U(unittest.TestCase):
            @classmethod
            def setUpClass(cls): raise KeyError("early")
            def test(self): pass
        """,
    )
    output = runs.python("-m", "unittest", "-b").stdout
    assert "Ran 5 tests" in output and "FAILED (failures=3, errors=1)" in output
    for words in (
        "SIGKILL",
        "Last stdout:\nlast words",
        "status 5",
        "timed out after 0.2 s",
        "KeyError: 'early'",
    ):
        assert words in output


def test_absl_parameters_and_flags(runs, write):
    pytest.importorskip("absl")
    write(
        "test_it.py",
        """
        import leakcheck
        from absl.testing import absltest, parameterized
        from leakcheck.isolation import current

        class T(parameterized.TestCase):
            def setUp(self): assert current.options

            @leakcheck.isolated
            @parameterized.parameters(1, 2)
            def test_above(self, n): self.create_tempdir()

            @parameterized.named_parameters(("one", 1), ("two", 2))
            @leakcheck.isolated(timeout=100)
            def test_below(self, n): self.assertEqual(n, 1)

        if __name__ == "__main__":
            absltest.main()
        """,
    )
    output = runs.python("test_it.py").stdout
    assert "Ran 4 tests" in output and "FAILED (failures=1)" in output and "FAIL: test_below_two" in output


def test_a_method_decorated_afterwards_is_isolated_too(runs, write):
    write(
        "test_it.py",
        """
        import os, unittest, leakcheck
        class T(unittest.TestCase):
            def test_dies(self): os._exit(3)
            def test_skips(self): self.skipTest("no")
            def test_fails(self): self.assertTrue(0)
        for name in ("test_dies", "test_skips", "test_fails"):
            setattr(T, name, leakcheck.isolated(getattr(T, name)))
        """,
    )
    assert "FAILED (failures=2, skipped=1)" in runs.python("-m", "unittest").stdout


def test_a_plain_call_returns_and_raises(runs, write):
    write(
        "script.py",
        """
        import os, leakcheck

        @leakcheck.isolated
        def pid(offset=0):
            return os.getpid() + offset

        if __name__ == "__main__":
            assert len({os.getpid(), pid(), pid(offset=0)}) == 3
            for call in (lambda: pid("x"), lambda: pid(lambda: 0), leakcheck.isolated(lambda: 0)):
                try:
                    call()
                except Exception as error:
                    print(type(error).__name__, error)
        """,
    )
    wrong_type, unpicklable, nameless = runs.python("script.py").stdout.splitlines()
    assert wrong_type.startswith("TypeError unsupported operand")
    assert unpicklable.startswith("IsolationError the arguments of pid cannot be sent")
    assert nameless.startswith("IsolationError") and "<lambda>" in nameless


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("@leakcheck.isolated\ndef f(): pass\nf()", "if __name__ == '__main__'"),
        (
            "def f():\n    @leakcheck.isolated\n    def g(): pass\n    g()\nf()",
            "at the top level of a module",
        ),
    ],
)
def test_what_cannot_be_imported_again_is_refused(runs, write, script, words):
    write("script.py", f"import leakcheck\n{script}")
    run = runs.python("script.py")
    assert run.returncode == 1 and words in run.stdout


def test_pytest_without_the_plugin_still_isolates(runs, write):
    del runs.env["PYTEST_PLUGINS"]
    write(
        "test_it.py",
        """
        import os, unittest, leakcheck
        @leakcheck.isolated
        def test_function(): os._exit(3)
        @leakcheck.isolated
        class TestPlain:
            def test(self): os._exit(3)
        class Old(unittest.TestCase):
            @leakcheck.isolated
            def test(self): os._exit(3)
        """,
    )
    output = runs.pytest().stdout
    assert (
        "3 failed" in output
        and output.count("- AssertionError: The test's process exited with status 3") == 3
    )
