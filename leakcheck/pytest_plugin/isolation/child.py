"""The entry of a module process for pytest: the parent's session over again, narrowed to one file."""

import sys
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from leakcheck.isolation.messages import Job
from leakcheck.isolation.processes.module_process import ModuleProcess
from leakcheck.pytest_plugin.isolation.events import FileSkipped, NotFound
from leakcheck.pytest_plugin.isolation.relay import Relay, is_conftest, mute

# Choosing, spreading, debugging and reporting on tests are the parent's business.
_OVERRIDES: dict[str, object] = {
    "basetemp": None,  # pytest would empty it
    "cacheclear": False,
    "debug": None,
    "deselect": None,
    "dist": "no",
    "distload": False,
    "failedfirst": False,
    "keyword": "",
    "lf": False,
    "log_file_mode": "a",
    "looponfail": False,
    "markexpr": "",
    "newfirst": False,
    "numprocesses": None,
    "pastebin": None,
    "stepwise": False,
    "stepwise_reset": False,
    "stepwise_skip": False,
    "trace": False,
    "tx": [],
    "usepdb": False,
}


@dataclass(frozen=True)
class Invocation:
    """How the parent's pytest was started, for a module process to repeat."""

    path: str
    args: list[str]
    plugins: list[str]
    #: The parent's options as its plugins have left them: a random seed, say.
    options: dict[str, Any]
    workerinput: dict[str, Any] | None


@dataclass(frozen=True)
class ItemRequest:
    """Which item a child is to run."""

    address: tuple[str, ...]
    nodeid: str
    basetemp: str | None


def address(item: pytest.Item) -> tuple[str, ...]:
    """Name a test within its file. Node ids depend on the arguments, and plugins edit them."""
    outer = pytest.Session | pytest.Directory | pytest.File
    return tuple(node.name for node in item.listchain() if not isinstance(node, outer))


def main(invocation: Invocation, process: ModuleProcess) -> None:
    # pytest would warn that it came too late to rewrite their asserts, and `-W error` would make that fatal.
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "leakcheck":
            module.__doc__ = f"{module.__doc__}\nPYTEST_DONT_REWRITE"
    session = ModuleSession(invocation, process)
    status = pytest.main(list(invocation.args), plugins=[*invocation.plugins, session])
    if not session.served:
        raise SystemExit(int(status) or 1)


class ModuleSession:
    """The plugin that makes a session collect one file, and then serve its tests to the parent."""

    def __init__(self, invocation: Invocation, process: ModuleProcess) -> None:
        self.served = False
        self._invocation = invocation
        self._path = Path(invocation.path)
        self._process = process
        self._reached_file = False
        self._items: dict[tuple[str, ...], pytest.Item] = {}
        self._problems: list[pytest.CollectReport] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, object, object]:
        early_config.leakcheck_child = True
        early_config.known_args_namespace.cov_source = []  # pytest-cov would erase the parent's data
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, object, object]:
        options = vars(config.option)
        options.update(self._invocation.options)
        options.update({name: value for name, value in _OVERRIDES.items() if name in options})
        if "log_file" in options and (options["log_file"] or config.getini("log_file")):
            options["log_file"] = self._process.spool.path("log")
        if self._invocation.workerinput is not None:
            config.workerinput, config.workeroutput = self._invocation.workerinput, {}
        path = self._invocation.path
        if "[" not in path and "::" not in path:  # pytest would take these for part of a test's name
            config.args, options["pyargs"] = [path], False
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return None if self._path.is_relative_to(collection_path) else True

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File) and not self._reached_file:
            self._process.has_loaded("a conftest.py or a plugin")
            self._reached_file = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._problems.append(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, object, object]:
        self._index(items)  # before a plugin deselects any: the parent has already chosen
        result = yield
        self._index(items)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.served = True
        relay = Relay(session, self._process)
        self._process.serve(lambda job: self._run(job, relay))
        # Plugins write their reports when a session ends, and this one saw no test. A conftest.py gets its
        # turn, to release what it took at the start.
        mute(session.config.hook.pytest_sessionfinish, lambda plugin: not is_conftest(plugin))
        return True

    def _index(self, items: list[pytest.Item]) -> None:
        for item in items:
            if item.path == self._path:
                self._items.setdefault(address(item), item)

    def _run(self, job: Job, relay: Relay) -> None:
        request: ItemRequest = job.test
        failures = [report.longreprtext for report in self._problems if report.failed]
        if (item := self._items.get(request.address)) is not None:
            relay.run(item, None if request.basetemp is None else type(self._path)(request.basetemp))
        elif failures:
            text = "\n\n".join([f"{request.nodeid} cannot be collected on its own.", *failures])
            self._process.post(NotFound(text))
        elif self._problems:
            self._process.post(FileSkipped(self._problems[0].longrepr))
        else:
            advice = "An isolated test needs the same name and parameter ids in every process."
            self._process.post(
                NotFound(f"A fresh import of the file does not define {request.nodeid}. {advice}")
            )
