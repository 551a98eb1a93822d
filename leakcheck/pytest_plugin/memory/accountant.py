"""Keeps the account of the process in which tests run, and sends a worker's to the main process."""

from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from leakcheck.engine.errors import reason_for
from leakcheck.engine.host.suite.levels import SuiteLevels
from leakcheck.heap.checker_refs import Objects
from leakcheck.pytest_plugin.settings import Settings
from leakcheck.reports import json_format
from leakcheck.reports.model import ReportData
from leakcheck.unpatched import time

if TYPE_CHECKING:
    from leakcheck.engine.host.suite.heap import SuiteHeap

NAME = "leakcheck-accountant"
KEY = "leakcheck_account"
"""Where a worker's account travels: on a test's report while it runs, and in its `workeroutput` at the end."""

_SEND_SECONDS = 2.0
_SEND_BYTES = 2**22  # a change of this much is sent at once, in case the next test kills the worker


class Accountant:
    """The plugin that reads process memory after each test. With --leakcheck-host it also records the heap."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config, self._settings = config, settings
        self.levels: SuiteLevels | None = None
        self.heap: SuiteHeap | None = None
        self.final: ReportData | None = None
        self.stopped = ""
        """Why the ceiling ended the run, if it did."""
        self.interrupted: tuple[str, ...] = ()
        """The test that was running then."""
        self._last_test = ""
        self._notes: list[str] = []
        self._process = getattr(config, "workerinput", {}).get("workerid", "")
        if self._process and not hasattr(config, "leakcheck_child"):
            config.pluginmanager.register(_Sender(self), "leakcheck-account-sender")

    def _start(self) -> SuiteLevels:
        """What collection imported is not the tests' growth. An isolated test starts here, after its fork."""
        if self._settings.host_tolerance is not None:
            from leakcheck.engine.host.suite.heap import SuiteHeap

            try:
                self.heap = SuiteHeap(self._settings.options, self._settings.host_tolerance)
                self._config.add_cleanup(self.heap.close)
            except Exception as error:
                self._notes.append(f"Host memory was not checked: {reason_for(error)}")
        self.levels = SuiteLevels(self._process)
        return self.levels

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        levels, self._last_test = self.levels or self._start(), item.nodeid
        if self.heap is not None:
            self.heap.begin(item.nodeid)
        try:
            return (yield)
        finally:
            levels.after(item.nodeid)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if self._settings.max_memory is not None:
            from leakcheck.pytest_plugin.memory.ceiling import STOPPED

            if (reason := getattr(excinfo.value, "msg", "")).startswith(STOPPED):
                self.stopped, self.interrupted = reason, (self._last_test,)

    def so_far(self, *, with_points: bool = True) -> ReportData | None:
        if self.final is not None or self.levels is None:
            return self.final
        return ReportData("", checked=0, accounts=(self.levels.so_far(with_points=with_points),))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.levels is None:
            return
        report = self._shared_out(self.levels, session)
        notes = (*report.notes, *self._notes, *filter(None, [self.stopped]))
        self.final = replace(report, notes=notes, is_partial=bool(self.stopped), running=self.interrupted)
        if self._process:
            config: Any = self._config
            config.workeroutput[KEY] = json_format.to_dict(self.final)

    def _shared_out(self, levels: SuiteLevels, session: pytest.Session) -> ReportData:
        if self.heap is not None:
            from leakcheck.engine.host.readings import settle
            from leakcheck.engine.host.suite.shares import SuiteShares

            try:
                settle()
                account = levels.finish()
                runner = Objects([session, session.config, session.config.pluginmanager])
                return SuiteShares(self.heap, account, levels.freed, runner).report()
            except Exception as error:  # a fault of ours must not cost the session its summary
                self._notes.append(f"The growth was not shared out: {reason_for(error)}")
            finally:
                self.heap.close()
        return ReportData("", checked=0, accounts=(levels.finish(),))


class _Sender:
    """Puts a worker's totals on some of its reports, since a worker that is killed sends nothing at its end."""

    def __init__(self, accountant: Accountant) -> None:
        self._accountant = accountant
        self._due, self._level = 0.0, 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "setup" or (levels := self._accountant.levels) is None:
            return
        if time.perf_counter() >= self._due or abs(levels.level - self._level) >= _SEND_BYTES:
            self._due, self._level = time.perf_counter() + _SEND_SECONDS, levels.level
            if so_far := self._accountant.so_far(with_points=False):
                setattr(report, KEY, json_format.to_dict(so_far))
