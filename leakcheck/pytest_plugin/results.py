"""Gathers the tests' findings in the main process, and writes the summary, the JSON report and the baseline."""

import contextlib
import shlex
from collections import Counter
from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple

import pytest

from leakcheck.pytest_plugin import flags, message
from leakcheck.pytest_plugin.memory import accountant
from leakcheck.pytest_plugin.memory.live_report import LiveReport
from leakcheck.pytest_plugin.settings import settings_of
from leakcheck.pytest_plugin.summary import memory_summary, summary_of
from leakcheck.pytest_plugin.totals import SessionTotals
from leakcheck.reports import json_format
from leakcheck.reports.baseline import Entry
from leakcheck.reports.baseline_update import BaselineUpdate
from leakcheck.reports.merge import flag_unchecked
from leakcheck.reports.model import ReportData
from leakcheck.reports.overwriting import require_replaceable
from leakcheck.reports.report import Report
from leakcheck.unpatched import time


class SessionResult(NamedTuple):
    """What a finished session found, for the command line."""

    report: ReportData
    own_failures: int
    """The tests that failed for another reason than a leak check."""


_SUBJECT = "the test session"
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
        self._whole: ReportData | None = None
        """`_report` with the accounts, which alone depend on the order of the tests."""
        self._accountant: accountant.Accountant | None = config.pluginmanager.get_plugin(accountant.NAME)
        self._workers: dict[str, ReportData] = {}
        self._notes: list[str] = []
        self._command = shlex.join(["pytest", *map(str, config.invocation_params.args)])
        self._started, self._began = (
            time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime()),
            time.perf_counter(),
        )
        self._live: LiveReport | None = None
        self._lock: Any = contextlib.nullcontext()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if self._settings.json_path is None or flags.is_dry_run(self._config):
            return (yield)
        self._live = live = LiveReport(self._settings.json_path, self._so_far)
        self._lock = live.lock
        self._config.pluginmanager.register(live, "leakcheck-live-report")
        try:
            live.start()
            return (yield)
        finally:
            live.stop()

    def _judged(self) -> ReportData:
        return self._totals.report(_SUBJECT, self._settings.options.fail_on, self._counts["checked"])

    def _with_accounts(self, judged: ReportData) -> ReportData:
        own = self._accountant and self._accountant.so_far()
        whole = self._totals.with_accounts(judged, {**self._workers, **({"": own} if own else {})})
        seconds = round(time.perf_counter() - self._began, 3)
        notes = (*whole.notes, *self._notes)
        return replace(whole, command=self._command, started=self._started, seconds=seconds, notes=notes)

    def _so_far(self) -> ReportData:
        return replace(self._with_accounts(self._judged()), is_partial=True)

    def last_words(self, reason: str) -> str:
        """Save the report and return the summary, from another thread, for a process that is about to be ended."""
        with self._lock:
            self._notes.append(reason)
            if self._live is not None:
                self._live.write_last()
            judged = self._judged()
            return "\n\n".join(self._summaries(self._with_accounts(judged), judged, color=False))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if data := getattr(node, "workeroutput", {}).get(accountant.KEY):
            with self._lock:
                self._add_worker(data)

    def _add_worker(self, data: object) -> None:
        part = json_format.from_dict(data)
        self._workers[part.accounts[0].process] = part

    def add(self, report: pytest.TestReport) -> None:
        with self._lock:
            self._add(report)

    def _add(self, report: pytest.TestReport) -> None:
        if data := vars(report).pop(accountant.KEY, None):  # pytest keeps every report to the end
            self._add_worker(data)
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
            self._note_for_baseline(
                names, news or message.Message(judged=False), getattr(report, "leakcheck_looked_at", [])
            )
        if news is None:
            return
        self._counts["checked" if news.judged else "not judged"] += 1
        if news.failed_a_check:
            self._failed.discard(report.nodeid)
        for part in news.reports:
            self._totals.add_test(part, news.process)
        for part in news.fixtures:
            self._totals.add_fixture(part, news.process)
        if self._live is not None and (news.reports or news.fixtures):
            self._live.has_news = True

    def _note_for_baseline(self, names: list[str], news: message.Message, looked_at: list[str]) -> None:
        test, *fixture_names = names
        fixtures = list(zip(fixture_names, news.fixtures, strict=True))
        self._update.saw_test(
            test,
            judged=news.judged and not any(part.unmeasured for part in news.reports),
            devices=frozenset(usage.device for part in news.reports for usage in part.devices).union(
                looked_at
            ),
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
        report = self._judged()
        if "unmeasured" in report.fail_on and not report.checked:
            report = flag_unchecked(report, report.subject)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        self._report, self._whole = report, self._with_accounts(report)
        self._config.stash[SESSION_RESULT] = SessionResult(self._whole, len(self._failed))
        for finish in (self._save_report, self._finish_baseline):
            try:
                finish()
            except (OSError, ValueError) as error:
                self._lines.append(f"ERROR: {error}")
                session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _save_report(self) -> None:
        if (path := self._settings.json_path) is not None and self._whole is not None:
            require_replaceable(path, "json")  # a test may have written there
            Report.of(self._whole).save_json(path)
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

    def _summaries(self, whole: ReportData, judged: ReportData, *, color: bool) -> tuple[str, str]:
        """Return the text about memory, and that about the findings."""
        checks_host, verbose = self._settings.host_tolerance is not None, self._config.get_verbosity() > 0
        return (
            memory_summary(whole, judged, checks_host=checks_host, color=color),
            summary_of(
                judged, not_judged=self._counts["not judged"], stale=self._stale, verbose=verbose, color=color
            ),
        )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        settings = self._settings
        has_news = settings.checks_all or self._counts or self._lines
        if (
            self._report is None
            or self._whole is None
            or not (has_news or self._report.failed or self._whole.accounts)
        ):
            return
        lines = [line for line in self._lines if settings.shows_summary or line.startswith("ERROR")]
        if settings.shows_summary:
            memory, text = self._summaries(self._whole, self._report, color=terminalreporter.hasmarkup)
            if memory:
                terminalreporter.section("leakcheck: memory")
                terminalreporter.write_line(memory)
            terminalreporter.section("leakcheck")
            lines = [*text.splitlines(), *([""] if lines else []), *lines]
        for line in lines:
            terminalreporter.write_line(line)
