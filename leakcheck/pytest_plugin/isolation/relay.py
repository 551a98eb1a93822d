"""Runs one item in a child, through pytest's normal protocol, and posts what the parent has to replay."""

import sys
import warnings
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from leakcheck.isolation.events import Warned
from leakcheck.isolation.pickling import PackedWarning, plain
from leakcheck.isolation.processes.module_process import ModuleProcess
from leakcheck.pytest_plugin.isolation import events, records
from leakcheck.unpatched import SEPARATOR, system


def is_conftest(plugin: object) -> bool:
    file = getattr(plugin, "__file__", None) if isinstance(plugin, ModuleType) else None
    return str(file).endswith(f"{SEPARATOR}conftest.py")


def mute(hook: Any, whose: Callable[[object], bool]) -> None:
    """Turn some plugins' implementations of one hook off."""

    def passing(*args: object) -> Generator[None, object, object]:
        return (yield)

    for each in hook.get_hookimpls():
        if whose(each.plugin):
            each.function = passing if each.wrapper or each.hookwrapper else lambda *args: None


class Relay:
    """The plugin that posts a child's reports and warnings. It is made before the fork."""

    def __init__(self, session: pytest.Session, process: ModuleProcess) -> None:
        self._session = session
        self._config = config = session.config
        self._process = process
        self._running = False
        config.pluginmanager.register(self, "leakcheck-relay")
        # These see every report in the parent, and must not see it twice.
        reporters = config.pluginmanager.get_plugin("terminalreporter"), records.junit(config)
        for name in ("runtest_logstart", "runtest_logreport", "runtest_logfinish", "warning_recorded"):
            mute(
                getattr(config.hook, f"pytest_{name}"),
                lambda plugin: any(plugin is each for each in reporters) or is_conftest(plugin),
            )
        self._spool_captured_output()
        records.take(config, is_over=True)  # the parent has its own of what was recorded while loading

    def run(self, item: pytest.Item, basetemp: Path | None) -> None:
        self._running = True
        if (factory := getattr(self._config, "_tmp_path_factory", None)) is not None:
            factory._given_basetemp, factory._basetemp = basetemp, None
        before = self._process.spool.size("log")
        try:
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        except pytest.exit.Exception as error:
            self._tear_down()
            self._process.post(events.ExitAsked(error.msg, error.returncode))
        except KeyboardInterrupt:
            self._tear_down()
            raise
        if text := self._process.spool.tail("log", before, limit=sys.maxsize):
            self._process.post(events.Logged(text))
        if self._session.shouldstop:
            self._process.post(events.StopAsked(plain(self._session.shouldstop)))

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_setup")
    def pytest_runtest_setup_begins(self, item: pytest.Item) -> Generator[None, object, object]:
        self._enter(item, "setup", "setup")
        return (yield)

    def pytest_runtest_setup(self) -> None:
        if self._process.refusal is not None:  # after the skip marks, and before any fixture
            pytest.fail(f"IsolationError: {self._process.refusal}", pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        self._enter(item, "call", "run")
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, object, object]:
        self._enter(item, "teardown", "teardown")
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        hook, config = self._config.hook, self._config
        recorded = records.take(config, is_over=report.when == "teardown")
        if recorded.suite_properties or recorded.attributes or recorded.benchmarks:
            self._process.post(recorded)
        # This is what fails a test for its subtests.
        hook.pytest_report_teststatus(report=report, config=config)
        data = plain(hook.pytest_report_to_serializable(config=config, report=report))
        is_flattened = isinstance(data.get("longrepr"), str) and not isinstance(report.longrepr, str)
        self._process.post(events.Reported(data, is_flattened))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        if self._running:
            shown = warning_message
            self._process.post(
                Warned(PackedWarning.of(shown.message, shown.category, shown.filename, shown.lineno))
            )

    def _enter(self, item: pytest.Item, phase: events.Phase, context: str) -> None:
        self._process.post(events.PhaseBegan(phase))
        if self._process.measurement and self._config.getoption("cov_context", None) == "test":
            self._process.measurement.switch_context(f"{item.nodeid}|{context}")

    def _tear_down(self) -> None:
        with suppress(Exception):
            self._session._setupstate.teardown_exact(None)

    def _spool_captured_output(self) -> None:
        """Have pytest capture into the spool, where the parent can read a dead child's last output."""
        capturing = getattr(
            self._config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None
        )
        for name, side in (("stdout", "out"), ("stderr", "err")):
            if (file := getattr(getattr(capturing, side, None), "tmpfile", None)) is None:
                continue
            descriptor = self._process.spool.open(f"captured-{name}")
            if self._config.option.capture == "fd":
                system.dup2(descriptor, file.fileno(), inheritable=False)
                system.close(descriptor)
            elif self._config.option.capture == "sys":
                file.write = _tee(file.write, descriptor)


def _tee(write: Callable[[str], int], descriptor: int) -> Callable[[str], int]:
    def both(text: str) -> int:
        count = write(text)
        system.write(descriptor, text.encode(errors="replace"))
        return count

    return both
