"""The sum of a session, on made-up reports."""

import pytest

from leakcheck.pytest_plugin.totals import SessionTotals
from leakcheck.reports.model import DEFAULT_FAIL_ON, ReportData, Trace
from support.reports import finding


def total(*findings):
    totals = SessionTotals()
    for number, each in enumerate(findings):
        totals.add_test(ReportData(f"test_{number}", (each,)))
    [summed] = totals.report("session", DEFAULT_FAIL_ON, len(findings)).findings
    return summed


@pytest.mark.parametrize(
    ("traces", "tests"),
    [([Trace("1"), Trace("2"), Trace("3")], 3), ([Trace("'<'")] * 3, 0), ([Trace("<Batch>", True)] * 3, 3)],
)
def test_a_function_retraces_if_its_traces_differ_or_could(traces, tests):
    assert len(total(*(finding("app.step", "first-use", traces=(trace,)) for trace in traces)).tests) == tests


def test_only_the_note_about_another_holder_loses_its_index():
    summed = total(finding("app.A", notes=("See [7].", "Also held by app.B[7]"), other_holders=("app.B[7]",)))
    assert (summed.notes, summed.other_holders) == (("See [7].", "Also held by app.B[n]"), ("app.B[n]",))
