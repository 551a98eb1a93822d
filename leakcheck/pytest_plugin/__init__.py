"""The pytest plugin's entry point. Until a flag, ini key or marker asks, it loads nothing else and checks nothing."""

from typing import TYPE_CHECKING

import pytest

from leakcheck.pytest_plugin import flags

if TYPE_CHECKING:
    from leakcheck.pytest_plugin.results import Results

pytest_plugins = ["leakcheck.pytest_plugin.isolation.hooks"]

_MARKERS = (
    "leakcheck(**options): check this test for leaks, with or without --leakcheck. Options: warmup, fail_on, "
    "ignore, fresh_graph, creation_sites, devices, host, repeat, tolerance.",
    "no_leakcheck: exempt this test from --leakcheck, the mixin and a class decorator.",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.add_to(parser)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    config.pluginmanager.register(_Switch(config), "leakcheck-switch")


class _Switch:
    """Registers the parts that do the work when they are first needed."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: Results | None = None
        self._asked = flags.any_given(config)
        # xdist workers and isolated tests send their findings to the main process, which alone reports.
        self._reports_here = not (hasattr(config, "workerinput") or hasattr(config, "leakcheck_child"))
        if self._asked:
            from leakcheck.pytest_plugin.settings import settings_of

            settings = settings_of(config)  # wrong ones are usage errors, before any test runs
            if settings.baseline_file is not None:
                from leakcheck.pytest_plugin.baseline.roll import Roll

                config.pluginmanager.register(Roll(config, settings.baseline), "leakcheck-roll")
            self._start_results()

    def _start_results(self) -> None:
        if self._reports_here and self._results is None:
            from leakcheck.pytest_plugin.results import Results

            self._results = Results(self._config)
            self._config.pluginmanager.register(self._results, "leakcheck-results")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        plugins = self._config.pluginmanager
        if plugins.has_plugin("leakcheck-checker"):
            return
        if self._asked or any(item.get_closest_marker("leakcheck") for item in items):
            from leakcheck.pytest_plugin.checker import Checker

            plugins.register(Checker(self._config, items), "leakcheck-checker")
            self._start_results()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # An xdist controller collects nothing, so it learns of a marker only from a worker's report.
        if self._results is None and hasattr(report, "leakcheck"):
            self._start_results()
        if self._results is not None:
            self._results.add(report)
