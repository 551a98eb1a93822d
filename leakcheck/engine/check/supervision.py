"""Lets the pytest plugin see, and adjust, the checks that decorators and the mixin run inside its tests."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from leakcheck.engine.options import Options
from leakcheck.reports.model import ReportData


class Supervisor(Protocol):
    """What is told of every check that runs inside `supervised_by`."""

    def adjust(self, options: Options) -> Options:
        """Return the options with the project's `ignore` patterns and baseline added."""

    def review(self, report: ReportData) -> ReportData:
        """Take note of a verdict, and return the one to announce."""


_supervisors: list[Supervisor] = []


@contextlib.contextmanager
def supervised_by(supervisor: Supervisor) -> Iterator[None]:
    _supervisors.append(supervisor)
    try:
        yield
    finally:
        _supervisors.remove(supervisor)


def supervisor() -> Supervisor | None:
    return _supervisors[-1] if _supervisors else None
