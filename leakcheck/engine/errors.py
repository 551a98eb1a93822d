"""How a verdict reaches the user."""

import warnings
from dataclasses import replace
from typing import Any

from leakcheck.render.report import Report
from leakcheck.render.text import render_report
from leakcheck.report import ReportData


class LeakError(AssertionError):
    """A check failed. `report` has the findings."""

    __module__ = "leakcheck"

    def __init__(self, report: ReportData) -> None:
        self.report = Report.of(report)
        super().__init__(render_report(report))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)


class LibraryLeakWarning(UserWarning):
    """A library keeps more on every call, through a holder that leakcheck knows."""

    __module__ = "leakcheck"


class NotMeasuredWarning(UserWarning):
    """A check could not measure, so its passing means nothing."""

    __module__ = "leakcheck"


Place = tuple[str, int]
"""The file and line that a warning points at."""


def warn(report: ReportData, place: Place) -> None:
    """Warn of what does not fail but must not pass in silence."""
    if library := tuple(finding for finding in report.findings if finding.kind == "library"):
        text = render_report(replace(report, findings=library, excused=(), unmeasured=(), devices=()))
        warnings.warn_explicit(text, LibraryLeakWarning, *place)
    for entry in report.unmeasured:
        text = render_report(ReportData(report.subject, unmeasured=(entry,)))
        warnings.warn_explicit(text.replace("\n\nnot measured", "", 1), NotMeasuredWarning, *place)


def announce(report: ReportData, place: Place) -> None:
    """Raise `LeakError` if the report fails, and otherwise warn."""
    __tracebackhide__ = True
    if report.failed:
        raise LeakError(report)
    warn(report, place)
