"""Holds back a passed call's report until teardown is over, so that a leak fails the test itself.

The check spans teardown, but pytest announces the call's outcome before that. No hook can delay an announcement, so
the item is given a stand-in for its hooks. Plugins that take over the test protocol go through it as well.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import pytest


class HeldReport:
    """Keeps one test's report from the other plugins until `release`."""

    def __init__(self) -> None:
        self.report: pytest.TestReport | None = None
        """The report to hold back. It may be changed until `release`."""
        self._announce: Any = None

    @contextlib.contextmanager
    def intercepting(self, session: pytest.Session) -> Iterator[None]:
        find_hooks = session.gethookproxy
        session.gethookproxy = lambda fspath: _Hooks(find_hooks(fspath), self)  # type: ignore[method-assign,assignment,return-value]
        try:
            yield
        finally:
            del session.gethookproxy
            self.release()

    def offer(self, report: pytest.TestReport, announce: Any) -> None:
        if report is self.report:
            self._announce = announce
        else:
            announce(report=report)

    def release(self) -> None:
        report, announce, self.report, self._announce = self.report, self._announce, None, None
        if announce is not None:
            announce(report=report)


class _Hooks:
    """Stands in for an item's hooks, and passes on every call but that of the held report."""

    def __init__(self, hooks: Any, held: HeldReport) -> None:
        self._hooks = hooks
        self._held = held

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hooks, name)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._held.offer(report, self._hooks.pytest_runtest_logreport)
