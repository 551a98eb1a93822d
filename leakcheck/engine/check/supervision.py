"""Lets the pytest plugin see, and adjust, the checks that decorators and the mixin run inside its tests."""

from typing import Protocol

from leakcheck.engine.options import Options
from leakcheck.reports.model import ReportData


class Supervisor(Protocol):
    def adjust(self, options: Options) -> Options:
        """Return the options with the project's `ignore` patterns and baseline added."""

    def review(self, report: ReportData) -> ReportData:
        """Take note of a verdict, and return the one to announce."""


current: Supervisor | None = None
