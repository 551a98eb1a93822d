"""Gathers the tests' findings in the main process, and writes the summary, the JSON report and the baseline."""

from collections import Counter
from typing import Any, NamedTuple

import pytest

from leakcheck.pytest_plugin import flags, message
from leakcheck.pytest_plugin.settings import settings_of
from leakcheck.pytest_plugin.summary import summary_of
from leakcheck.pytest_plugin.totals import SessionTotals
from leakcheck.reports.baseline import Entry
from leakcheck.reports.baseline_update import BaselineUpdate
from leakcheck.reports.merge import flag_unchecked
from leakcheck.reports.model import ReportData
from leakcheck.reports.overwriting import require_replaceable
from leakcheck.reports.report import Report


class SessionResult(NamedTuple):
    """What a finished session found, for the command line."""

    report: ReportData
    own_failures: int
    """The tests that failed for another reason than a leak check."""


SESSION_RESULT = pytest.StashKey[SessionResult]()


class Results:
    """The plugin that adds up the tests' messages, and reports when the session ends."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = settings_of(config)
        self._totals = SessionTotals()
        self._update = BaselineUpdate(self._settings.baseline.content)
        self._counts = Counter[str]()
        self._failed: set[str] = set()
        self._to_be_rerun: set[str] = set()
        self._report: ReportData | None = None
        self._stale: list[Entry] = []
        self._lines: list[str] = []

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
        if names := getattr(report, "leakcheck_names", None):
            self._note_for_baseline(names, news or message.Message(judged=False))
        if news is None:
            return
        self._counts["checked" if news.judged else "not judged"] += 1
        if news.failed_a_check:
            self._failed.discard(report.nodeid)
        for part in news.reports:
            self._totals.add_test(part)
        for part in news.fixtures:
            self._totals.add_fixture(part)

    def _note_for_baseline(self, names: list[str], news: message.Message) -> None:
        test, *fixture_names = names
        fixtures = list(zip(fixture_names, news.fixtures, strict=True))
        self._update.saw_test(
            test,
            judged=news.judged and not any(part.unmeasured for part in news.reports),
            devices=frozenset(usage.device for part in news.reports for usage in part.devices),
        )
        for name, part in fixtures:
            self._update.saw_fixture(name, judged=not part.unmeasured)
        listed = self._settings.baseline.content.entries
        for name, part in (*((test, part) for part in news.reports), *fixtures):
            for finding in part.excused:  # one that `ignore` took first is not fixed either
                if finding.excused_by == "baseline" or finding.fingerprint in listed:
                    self._update.saw_finding(finding, name)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if flags.is_dry_run(self._config) or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        settings = self._settings
        report = self._totals.report("the test session", settings.options.fail_on, self._counts["checked"])
        if "unmeasured" in report.fail_on and not report.checked:
            report = flag_unchecked(report, report.subject)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        self._report = report
        self._config.stash[SESSION_RESULT] = SessionResult(report, len(self._failed))
        for finish in (self._save_report, self._finish_baseline):
            try:
                finish()
            except (OSError, ValueError) as error:
                self._lines.append(f"ERROR: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _save_report(self) -> None:
        if (path := self._settings.json_path) is not None and self._report is not None:
            require_replaceable(path, "json")  # a test may have written there
            Report.of(self._report).save_json(path)
            self._lines.append(f"Wrote the report to {path}")

    def _finish_baseline(self) -> None:
        settings, update = self._settings, self._update
        if (file := settings.baseline_file) is None:
            return
        roll: Any = self._config.pluginmanager.get_plugin("leakcheck-roll")
        for call in roll.calls:
            update.defined.update(call["defined"])
            update.varying.update(call["varying"])
            update.gone.update(call["gone"])
        if settings.updates_baseline:
            before, after = (baseline.entries.keys() for baseline in file.update(update.applied_to))
            self._lines.append(
                f"Wrote {file.path}: {len(after - before)} added, {len(before - after)} dropped"
            )
        else:
            kept = update.applied_to(settings.baseline.content).entries
            self._stale = [
                entry for key, entry in settings.baseline.content.entries.items() if key not in kept
            ]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        settings = self._settings
        has_news = settings.checks_all or self._counts or self._lines
        if self._report is None or not (has_news or self._report.failed):
            return
        lines = [line for line in self._lines if settings.shows_summary or line.startswith("ERROR")]
        if settings.shows_summary:
            terminalreporter.section("leakcheck")
            text = summary_of(
                self._report,
                not_judged=self._counts["not judged"],
                stale=self._stale,
                verbose=self._config.get_verbosity() > 0,
                color=terminalreporter.hasmarkup,
            )
            lines = [*text.splitlines(), *([""] if lines else []), *lines]
        for line in lines:
            terminalreporter.write_line(line)
