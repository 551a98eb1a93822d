"""Tells the main process which tests exist and which one ran, wherever they are collected and run."""

from collections.abc import Generator
from typing import Any

import pytest

from leakcheck.pytest_plugin import message
from leakcheck.pytest_plugin.baseline.definitions import Definitions
from leakcheck.pytest_plugin.baseline.naming import SessionBaseline, name_in_file
from leakcheck.reports.baseline import file_of


class Roll:
    """The plugin that lists every collected test, selected or not, for an update of the baseline."""

    def __init__(self, config: pytest.Config, baseline: SessionBaseline) -> None:
        self._config = config
        self._baseline = baseline
        self._children: dict[pytest.Collector, list[pytest.Item | pytest.Collector]] = {}
        self.calls: list[dict[str, Any]] = []
        """From each process that collected: `defined`, `varying` and `gone`, as `BaselineUpdate` has them."""

    @pytest.hookimpl(wrapper=True, trylast=True)  # innermost, so before --lf or another plugin leaves any out
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.passed:
            self._children[collector] = list(report.result)
        return report

    def _items_of(self, node: pytest.Item | pytest.Collector) -> list[pytest.Item]:
        """Raises KeyError if a part of the node was not collected."""
        if isinstance(node, pytest.Item):
            return [node]
        return [item for child in self._children[node] for item in self._items_of(child)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        content = self._baseline.content
        listed: dict[str, set[str]] = {}
        for test in content.unjudged.union(*(entry.tests for entry in content.entries.values())):
            listed.setdefault(file_of(test), set()).add(test)
        call: dict[str, Any] = {"defined": {}, "varying": [], "gone": []}
        for file in (node for node in self._children if isinstance(node, pytest.File)):
            path = self._baseline.path_of(file)
            try:
                items = {name_in_file(item): item for item in self._items_of(file)}
            except KeyError:
                call["defined"].setdefault(path, []).append(f"{path}::")  # stands for the tests not collected
                continue
            call["defined"].setdefault(path, []).extend(f"{path}::{name}" for name in items)
            source = None
            # --lf answers for some modules without importing them.
            is_imported = type(file) is pytest.Module and getattr(file, "_obj", None) is not None
            if isinstance(file, pytest.Module) and is_imported and (path in content.files or path in listed):
                source = Definitions(file, items)
            if source is None or not source.is_fixed:
                call["varying"].append(path)
            if source is not None:
                call["gone"] += [
                    test for test in listed.get(path, ()) if source.lacks(test.partition("::")[2])
                ]
        self._children.clear()
        self.calls.append(call)
        getattr(self._config, "workeroutput", {})["leakcheck"] = call

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if call := getattr(node, "workeroutput", {}).get("leakcheck"):
            self.calls.append(call)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._baseline.begin(item)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Put the names of the test and its fixtures on the report, unless a worker or child has."""
        if report.when == "teardown" and not hasattr(report, "leakcheck_names"):
            fixtures = message.unpack(report.leakcheck).fixtures if hasattr(report, "leakcheck") else ()
            subjects = (report.nodeid, *(fixture.subject for fixture in fixtures))
            report.leakcheck_names = list(map(self._baseline.name_of, subjects))  # type: ignore[attr-defined]
