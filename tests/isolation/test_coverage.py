import json

import pytest

pytest.importorskip("pytest_cov")

LIBRARY = """
def sign(x):
    if x > 0:
        return 1
    if x < 0:
        return -1
    return 0
"""

TESTS = """
import unittest, leakcheck, library
class Signs(unittest.TestCase):
    def test_here(self): self.assertEqual(library.sign(1), 1)
    @leakcheck.isolated
    def test_forked(self): self.assertEqual(library.sign(-1), -1)
    @leakcheck.isolated(fresh=True)
    def test_fresh(self): self.assertEqual(library.sign(2), 1)
"""


@pytest.mark.parametrize(
    "command",
    [
        "pytest -ppytest_cov.plugin --cov=library --cov-branch",
        "pytest -ppytest_cov.plugin --cov=library --cov-branch -pxdist.plugin -n1",
        "coverage run --branch --source=. -m pytest",
        "coverage run --branch --include=library.py -m unittest",
    ],
)
def test_lines_and_branches_run_in_a_child_are_counted(runs, write, command):
    write("library.py", LIBRARY)
    write("test_it.py", TESTS)
    run = runs.python("-m", *command.split())
    assert run.returncode == 0 and "Warning" not in run.stdout, run.stdout
    runs.python("-m", "coverage", "json", "-o", "out.json")
    measured = json.loads((runs.folder / "out.json").read_text())["files"]["library.py"]
    assert (measured["missing_lines"], measured["missing_branches"]) == ([6], [[4, 6]])


def test_contexts_name_the_isolated_test(runs, write):
    write("library.py", LIBRARY)
    write("test_it.py", TESTS)
    runs.pytest("-ppytest_cov.plugin", "--cov=library", "--cov-context=test")
    runs.python("-m", "coverage", "json", "--show-contexts", "-o", "out.json")
    contexts = json.loads((runs.folder / "out.json").read_text())["files"]["library.py"]["contexts"]
    assert contexts["5"] == ["test_it.py::Signs::test_forked|run"]
