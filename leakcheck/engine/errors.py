"""How a verdict reaches the user."""

import inspect
import traceback
import warnings
from dataclasses import replace
from typing import Any

from leakcheck.engine.options import Options
from leakcheck.heap.collector import UnmeasurableError
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.reports.model import ReportData, Unmeasured
from leakcheck.reports.render.numbers import shorten
from leakcheck.reports.render.text import render_report
from leakcheck.reports.report import Report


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


def reason_for(error: Exception) -> str:
    """Say why a check that raised `error` has no verdict. What a signal handler raised is raised again."""
    reraise_from_handler(error)
    if isinstance(error, UnmeasurableError):
        return str(error)
    if isinstance(error, MemoryError):
        return "leakcheck ran out of memory"
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    return f"leakcheck failed with {error!r} at {frame.f_code.co_filename}:{line}; please report this"


def unmeasured(subject: str, options: Options, reason: str) -> ReportData:
    return ReportData(subject, unmeasured=(Unmeasured(subject, reason),), fail_on=options.fail_on)


Place = tuple[str, int]
"""The file and line that a warning points at."""


def place_of(test: Any) -> Place:
    code = getattr(inspect.unwrap(test), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)


def warn(report: ReportData, place: Place) -> None:
    """Warn of what does not fail but must not pass in silence."""
    if library := tuple(finding for finding in report.findings if finding.kind == "library"):
        text = render_report(replace(report, findings=library, excused=(), unmeasured=(), devices=()))
        warnings.warn_explicit(text, LibraryLeakWarning, *place)
    for entry in report.unmeasured:
        text = f"{shorten(report.subject, 200)} was not fully measured: {shorten(entry.reason, 1000)}"
        warnings.warn_explicit(text, NotMeasuredWarning, *place)


def announce(report: ReportData, place: Place) -> None:
    """Raise `LeakError` if the report fails, and otherwise warn."""
    __tracebackhide__ = True
    if report.failed:
        raise LeakError(report)
    warn(report, place)
