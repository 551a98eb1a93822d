"""Gathers the tests' findings in the main process, and writes the summary, the JSON report and the baseline."""

from collections import Counter
from typing import Any, NamedTuple

import pytest

from leakcheck.pytest_plugin import message
from leakcheck.pytest_plugin.settings import settings_of
from leakcheck.pytest_plugin.summary import summary_of
from leakcheck.pytest_plugin.tally import Tally
from leakcheck.render.baseline import Entry, Run
from leakcheck.render.report import Report
from leakcheck.report import ReportData

_FILTERS = ("keyword", "markexpr", "deselect", "lf", "stepwise", "collectonly", "setuponly", "setupplan")


class Outcome(NamedTuple):
    """Kept as `config.leakcheck_outcome` when the session ends."""

    report: ReportData
    own_failures: int
    """The tests that failed for another reason than a leak check."""


class Results:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = settings_of(config)
        self._tally = Tally()
        self._run = Run(self._settings.baseline)
        self._counts = Counter[str]()
        self._failed: set[str] = set()
        self._to_be_rerun: set[str] = set()
        self._report: ReportData | None = None
        self._stale: list[Entry] = []
        self._lines: list[str] = []
        self._has_collection_errors = False

    def add(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed.add(report.nodeid)
        if report.when == "setup":
            self._to_be_rerun.discard(report.nodeid)
        if str(report.outcome) == "rerun":  # pytest-rerunfailures: only the last attempt counts
            self._to_be_rerun.add(report.nodeid)
        if report.when != "teardown" or report.nodeid in self._to_be_rerun:
            return
        news = message.unpack(report.leakcheck) if hasattr(report, "leakcheck") else None
        self._run.saw_test(
            report.nodeid, judged=news is not None and news.judged and _is_measured(news.reports)
        )
        if news is None:
            return
        self._counts["checked" if news.judged else "not judged"] += 1
        if news.failed_a_check:
            self._failed.discard(report.nodeid)
        for part in news.reports:
            self._tally.add_test(part)
        for part in news.fixtures:
            self._tally.add_fixture(part)
            self._run.saw_fixture(part.subject)
        for part in (*news.reports, *news.fixtures):
            for finding in part.excused:
                if message.BY_BASELINE in finding.notes:
                    self._run.saw_finding(finding, part.subject)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_collection_errors |= report.failed

    def _is_whole(self, session: pytest.Session, status: int) -> bool:
        """Whether every test of each file that was run got its turn."""
        config = self._config
        was_cut_short = (
            session.shouldstop or session.shouldfail or status not in (0, 1) or self._has_collection_errors
        )
        is_filtered = any(config.getoption(name, None) for name in _FILTERS) or any(
            "::" in a for a in config.args
        )
        return not (was_cut_short or is_filtered)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        settings, root = self._settings, self._config.rootpath
        report = self._report = self._tally.report(
            "the test session", settings.options.fail_on, self._counts["checked"]
        )
        self._config.leakcheck_outcome = Outcome(report, len(self._failed))  # type: ignore[attr-defined]
        updated = self._run.updated(root, is_whole=self._is_whole(session, exitstatus))
        self._stale = [
            entry for key, entry in settings.baseline.entries.items() if key not in updated.entries
        ]
        try:
            if settings.json_path is not None:
                Report.of(report).save_json(settings.json_path)
                self._lines.append(f"Wrote the report to {settings.json_path}")
            if settings.updates_baseline and settings.baseline_path is not None:
                updated.save(settings.baseline_path)
                added = len(updated.entries.keys() - settings.baseline.entries.keys())
                self._lines.append(
                    f"Wrote {settings.baseline_path}: {added} added, {len(self._stale)} dropped"
                )
        except (OSError, ValueError) as error:
            self._lines.append(f"ERROR: {error}")
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        settings = self._settings
        has_news = settings.checks_all or self._counts or self._lines
        if self._report is None or not has_news or self._config.getoption("collectonly"):
            return
        lines = [line for line in self._lines if settings.shows_summary or line.startswith("ERROR")]
        if settings.shows_summary:
            terminalreporter.section("leakcheck")
            text = summary_of(
                self._report,
                not_judged=self._counts["not judged"],
                stale=[] if settings.updates_baseline else self._stale,
                verbose=self._config.get_verbosity() > 0,
                color=terminalreporter.hasmarkup,
            )
            lines = [*text.splitlines(), *([""] if lines else []), *lines]
        for line in lines:
            terminalreporter.write_line(line)


def _is_measured(reports: tuple[ReportData, ...]) -> bool:
    return not any(report.unmeasured for report in reports)
