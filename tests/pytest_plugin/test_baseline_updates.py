"""Real sessions lose no baseline entry and no file."""

import json
import os
import subprocess
import sys

import pytest

from leakcheck.reports.baseline import Baseline, Entry

UPDATE = ["--leakcheck", "--leakcheck-baseline=leaks.json", "--leakcheck-update-baseline"]
ONLY_OURS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "leakcheck.pytest_plugin"}
CONFTEST = """
import os, pytest
HIDE = os.path.exists("hide")
collect_ignore = ["test_ignored.py"] * HIDE

def pytest_collection_modifyitems(config, items):
    if HIDE:
        config.hook.pytest_deselected(items=[item for item in items if item.name == "test_announced"])
        items[:] = [item for item in items if item.name not in ("test_announced", "test_silent")]

def pytest_pycollect_makeitem(name):
    return [] if HIDE and name == "test_not_made" else None

def pytest_generate_tests(metafunc):
    if "size" in metafunc.fixturenames:
        metafunc.parametrize("size", [1] if HIDE else [1, 2])
"""
SUITE = """
import app, pytest, tensorflow as tf
from conftest import HIDE

def test_announced(): app.leak()
def test_silent():
    app.leak()
    app.LAZY = tf.ones([2])
def test_not_made(): app.leak()
def test_generated(size): size == 1 or app.leak()
if not HIDE:
    def test_conditional(): app.leak()

@pytest.mark.parametrize("n", [1, 2])
def test_case(n): n == 1 or app.leak(app.OTHER)
def test_fixed(): HIDE or app.leak(app.OTHER)
def test_deleted(): app.leak(app.OTHER)
"""
NATIVE = """
import ctypes, tensorflow as tf
def test_it(): ctypes.pythonapi.Py_IncRef(ctypes.py_object(tf.ones([2])))
"""


def entries(path):
    return {entry["holder"]: entry["tests"] for entry in json.loads(path.read_text())["entries"]}


@pytest.mark.slow
def test_hidden_tests_keep_their_entries_and_fixed_or_deleted_ones_do_not(session, write, tmp_path):
    leaks = "import app\ndef test_it(): app.leak()\n"
    write("conftest.py", CONFTEST)
    write("test_suite.py", SUITE)
    write("test_ignored.py", leaks)
    write(
        "test_skipped.py", f"import conftest, pytest\nconftest.HIDE and pytest.importorskip('nil')\n{leaks}"
    )
    write("test_removed.py", leaks.replace("leak()", "leak(app.OTHER)"))
    path = write("leaks.json", "")
    assert session(*UPDATE).code == 0
    before = entries(path)
    assert {holder: len(tests) for holder, tests in before.items()} == {
        "app.KEPT": 7,
        "app.LAZY": 0,
        "app.OTHER": 4,
    }
    del before["app.OTHER"]

    write("hide", "")
    write("test_suite.py", SUITE.replace("[1, 2]", "[1]").partition("def test_deleted")[0])
    (tmp_path / "test_removed.py").unlink()
    done = session(*UPDATE, "-n1")
    assert (done.code, entries(path)) == (0, before), done.text


def test_a_baseline_is_the_same_from_any_folder(python, write, tmp_path):
    def run(folder, *arguments):
        flags = ["--leakcheck", f"--leakcheck-baseline={tmp_path}/leaks.json", "--import-mode=importlib"]
        return python("-m", "pytest", *flags, *arguments, cwd=tmp_path / folder, env=ONLY_OURS)

    for folder in "ab":
        write(f"{folder}/test_same.py", NATIVE)
    run("a", UPDATE[-1])
    assert entries(tmp_path / "leaks.json") == {"<native EagerTensor>": ["a/test_same.py::test_it"]}
    done = run(".", "--rootdir=b", "a/test_same.py", "b")
    assert "Stale" not in done.stdout
    assert "1 failed, 1 passed" in done.stdout and "FAILED b/test_same.py" in done.stdout, done.stdout


def test_an_update_that_ends_during_another_is_kept(session, write, tmp_path):
    write("test_a.py", "")
    entry = Entry("643afeec", "leak", "app.KEPT", ("test_a.py::test_it",))
    Baseline({entry.fingerprint: entry}).save(tmp_path / "other.json")
    write(
        "test_b.py",
        "import app, os\ndef test_it(): os.rename('other.json', 'leaks.json'); app.leak(app.OTHER)",
    )
    session(*UPDATE, "test_b.py")
    assert list(entries(tmp_path / "leaks.json")) == ["app.KEPT", "app.OTHER"]


@pytest.fixture
def plain(write, tmp_path):
    """A quick session, without TensorFlow."""
    write("test_it.py", "def test_it(): open('ran', 'w').close()")
    options = {"cwd": tmp_path, "env": os.environ | ONLY_OURS, "capture_output": True, "text": True}
    return lambda *flags: subprocess.run([sys.executable, "-m", "pytest", *flags], **options)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--leakcheck-json=data.json", "is not a leakcheck report"),
        ("--leakcheck-baseline=data.json --leakcheck-update-baseline", "is not a leakcheck baseline"),
        ("--leakcheck-json=a --leakcheck-baseline=./a --leakcheck-update-baseline", "both name"),
        ("--leakcheck-json=a --junitxml=a", "both name"),
    ],
)
def test_a_wrong_output_is_refused_before_any_test(plain, write, tmp_path, flags, cause):
    data = write("data.json", '{"mine": 1}')
    done = plain(*flags.split())
    assert (done.returncode, cause in done.stderr, data.read_text()) == (4, True, '{"mine": 1}')
    assert not (tmp_path / "ran").exists()


def test_only_a_run_of_tests_replaces_the_files(plain, write, tmp_path):
    report = write("report.json", old := '{"subject": "old", "format": "leakcheck-report"}')
    flags = ["--leakcheck-json=report.json", *UPDATE[1:]]
    for dry in ("--collect-only", "--setup-only", "--setup-plan", "--fixtures", "missing.py"):
        plain(*flags, dry)
        assert (report.read_text(), (tmp_path / "leaks.json").exists()) == (old, False), dry
    assert plain(*flags).returncode == 0
    assert report.read_text() != old and (tmp_path / "leaks.json").exists()


def test_checking_nothing_fails_on_unmeasured(plain, session):
    done = plain("--leakcheck-fail-on=unmeasured")
    assert (done.returncode, "It checked nothing." in done.stdout) == (1, True)
    assert session("--leakcheck-fail-on=unmeasured", "--leakcheck").code == 0
