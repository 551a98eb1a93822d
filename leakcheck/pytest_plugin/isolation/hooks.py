"""Isolation's options and marker. pytest loads this in every run, so the rest is imported only on demand."""

import math
import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from leakcheck.pytest_plugin import flags
from leakcheck.pytest_plugin.isolation.markers import MARKER, NOTES, Start, requests

if TYPE_CHECKING:
    from leakcheck.pytest_plugin.isolation.parent import Parent

_START = pytest.StashKey[Start]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("leakcheck")
    for name, text in {
        "isolate": "run each test in a process of its own",
        "isolate-fresh": "start a fresh interpreter for each isolated test, rather than fork",
    }.items():
        group.addoption(f"--leakcheck-{name}", action="store_true", default=None, help=text)
        parser.addini(f"leakcheck_{name}".replace("-", "_"), text, type="bool", default=False)
    text = "kill and fail an isolated test after this many seconds (default: 0, never)"
    group.addoption("--leakcheck-isolate-timeout", metavar="SECONDS", help=text)
    parser.addini("leakcheck_isolate_timeout", text)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    early_config.stash[_START] = _start()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(memory_limit=None, logical_devices=None, device_type=None, timeout=None, fresh=None): "
        "run the test in a process of its own",
    )
    if not getattr(config, "leakcheck_child", False):
        config.pluginmanager.register(Isolation(config), "leakcheck-isolation")


def _start() -> Start:
    return dict(os.environ), os.getcwd(), [str(entry) for entry in sys.path], list(sys.argv)


def _timeout(config: pytest.Config) -> float | None:
    text = flags.value(config, "leakcheck_isolate_timeout")
    try:
        seconds = float(text or 0)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise pytest.UsageError(f"leakcheck_isolate_timeout must be a number of seconds, not {text!r}")
    return seconds or None


class Isolation:
    """The plugin that hands each test that asks for isolation to a `Parent`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._everything = flags.value(config, "leakcheck_isolate")
        self._fresh = flags.value(config, "leakcheck_isolate_fresh")
        self._timeout = _timeout(config)
        self._start = config.stash.get(_START, None) or _start()
        self._parent: Parent | None = None
        self._notes: dict[str, None] = {}

    def parent(self) -> "Parent":
        if self._parent is None:
            from leakcheck.pytest_plugin.isolation.parent import Parent

            self._parent = Parent(self._config, self._start, self._timeout, self._fresh)
            self._config.add_cleanup(self._parent.close)
        return self._parent

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        runs_tests = not (
            self._config.option.collectonly or self._config.pluginmanager.has_plugin("dsession")
        )
        if not (self._everything and runs_tests) or self._fresh:
            return (yield)
        with self.parent().warming_up():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not self._config.option.collectonly and any(map(self._wanted, session.items)):
            self.parent()  # before an ordinary test can change the environment
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not self._wanted(item):
            return None
        self.parent().run(item, nextitem)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._notes.update(dict.fromkeys(getattr(report, NOTES, ())))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._parent is not None:
            self._parent.close()  # first, so that what the parent's own hooks write is written last

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for note in self._notes:
            terminalreporter.write_line(f"leakcheck: {note}", yellow=True)

    def _wanted(self, item: pytest.Item) -> bool:
        return bool(self._everything or requests(item))
