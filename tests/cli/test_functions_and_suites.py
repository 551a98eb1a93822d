import subprocess
import sys
from xml.etree import ElementTree

import pytest

from leakcheck.reports.model import Rate


@pytest.mark.slow
def test_a_function_gets_its_rate_sites_and_series_per_call(report, write):
    write(
        "pkg/steps.py",
        """
        import numpy as np, tensorflow as tf
        KEPT, OLD, VIEWS = [], [], []
        async def step():
            KEPT.append(tf.ones([16, 16]) * 2)
            OLD.append(tf.ones([4]) * 2)
            VIEWS.append(np.asarray(tf.ones([64, 64]) * 2))
        """,
    )
    result = report("pkg.steps:step", "--repeat=5", "--warmup=1", "--creation-sites", "--ignore=*.OLD*")
    assert result.returncode == 1, result.stdout + result.stderr
    kept, views = sorted(result.report.findings, key=lambda finding: finding.holder)
    assert (kept.holder, kept.rate, kept.sites) == (
        "pkg.steps.KEPT",
        Rate("call", 1, 1024),
        (("pkg/steps.py:4", 6),),
    )
    assert (views.kind, views.holder) == ("leak", "pkg.steps.VIEWS")
    assert views.rate.nbytes == pytest.approx(16384, rel=0.05)
    assert [finding.holder for finding in result.report.excused] == ["pkg.steps.OLD"]
    totals = {series.name: series.points for series in result.report.series if not series.fingerprint}
    assert totals["objects"] == tuple((call, 2 + 2 * call) for call in range(6))
    assert totals["CPU:0"][5][1] - totals["CPU:0"][4][1] == 1024 + 16 + 16384
    assert "Grows by 1 object, 1.0 KiB per call." in result.stdout


def test_a_call_that_fails_ends_the_run_with_a_report(report, write):
    write("steps.py", "import itertools\nCALLS = itertools.count()\ndef step():\n    1 / (2 - next(CALLS))")
    result = report("steps:step")
    assert result.returncode == 3
    assert result.report.notes == ("Call 1 ended with ZeroDivisionError.",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent:step", "there is no module named 'absent'"),
        ("steps:stepp", "Did you mean 'step'?"),
        ("steps:step", "cannot be called without arguments"),
        ("steps.py:batches", "is a generator function"),
        ("steps:SIZE", "is not a function"),
        ("steps:step --repeat 2", "--repeat must be at least 4"),
    ],
)
def test_a_wrong_function_is_a_usage_error(write, tmp_path, arguments, message):
    write("steps.py", "SIZE = 1\ndef step(batch): pass\ndef batches(): yield")
    command = [sys.executable, "-m", "leakcheck", "report", *arguments.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert message in result.stderr


SUITE = r"""
import pytest, tensorflow as tf
KEPT = {}
def test_clean():
    tf.ones([4])
@pytest.mark.parametrize("key", ["<b>\"\n\x1b[31m"], ids=["<i>'\"&"])
def test_leaks(key):
    KEPT[key] = tf.ones([4]) * 2
def test_fails():
    assert False
"""


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ([], 3),
        (["test_a.py::test_clean"], 0),
        (["--ignore", "test_a.KEPT*", ".", "-k", "leaks"], 0),
        (["test_a.py", "-k", "nothing"], 2),
    ],
)
def test_exit_codes_of_a_suite(report, write, arguments, code):
    write("test_a.py", SUITE)
    result = report(*arguments)
    assert result.returncode == code, result.stdout + result.stderr


def test_a_suites_report_names_the_tests_and_keeps_their_text_as_text(report, write, tmp_path):
    write("test_a.py", SUITE)
    result = report(
        "test_a.py", "-k", "not fails", "--junitxml=junit.xml", "--html", "a.html", "--graph", "a.dot"
    )
    assert result.returncode == 1, result.stdout + result.stderr
    (leak,) = result.report.findings
    assert leak.tests == ("test_a.py::test_leaks[<i>'\"&]",)
    assert [series.axis for series in result.report.series][:1] == ["test"]
    key = repr('<b>"\n\x1b[31m')
    assert key in result.stdout and "\x1b" not in result.stdout
    assert key in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text
    page = (tmp_path / "a.html").read_text()
    assert "'<b>" not in page and "&#x27;<b>" not in page and "[<i>" not in page and "&lt;b&gt;" in page
    assert r"""['<b>\"\\n\\x""" in (tmp_path / "a.dot").read_text()


@pytest.mark.slow
def test_a_call_that_fails_is_not_counted_into_the_one_before(report, write):
    write(
        "steps.py",
        "import tensorflow as tf\nL = []\ndef step():\n    L.append(tf.ones([4]) * 2)\n    assert len(L) < 10",
    )
    assert [leak.rate for leak in report("steps:step").report.failures] == [Rate("call", 1, 16)]


def test_listing_tests_saves_no_report(report, write):
    write("test_it.py", "def test_it(): pass")
    result = report("test_it.py", "--collect-only")
    assert (result.returncode, result.report) == (0, None)
