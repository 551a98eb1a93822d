"""Prints and saves the reports of one command: those of a run that goes on, and the last."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from leakcheck.cli.outcome import Exit, Outcome
from leakcheck.cli.outputs import Outputs
from leakcheck.cli.terminal import Terminal
from leakcheck.reports.baseline import Baseline
from leakcheck.reports.model import Finding, ReportData
from leakcheck.reports.report import Report
from leakcheck.unpatched import time


class Publisher:
    """Applies the baseline to a report, stamps it with the command and the date, and shows or saves it."""

    def __init__(self, argv: Sequence[str], outputs: Outputs, baseline: Baseline, terminal: Terminal) -> None:
        self._outputs, self._baseline, self.terminal = outputs, baseline, terminal
        self._command = shlex.join(["leakcheck", "report", *argv])
        self._date = datetime.now().astimezone().isoformat(timespec="seconds")
        self._started = time.monotonic()

    @property
    def keeps_files(self) -> bool:
        """Whether there is a file to keep current."""
        return self._outputs.has_current_files

    def _complete(self, report: ReportData) -> Report:
        def is_excused(finding: Finding) -> bool:
            return all(self._baseline.excuses(finding, test) for test in finding.tests or (report.subject,))

        return Report.of(report.accepting(is_excused, "baseline"))

    def _stamped(self, report: ReportData) -> ReportData:
        seconds = round(time.monotonic() - self._started, 3)
        return replace(report, command=self._command, started=self._date, seconds=seconds)

    def save_interim(self, report: ReportData) -> Report:
        partial = self._complete(replace(self._stamped(report), is_partial=True))
        self._outputs.keep_current(partial)
        return partial

    def show_interim(self, report: ReportData) -> None:
        self._show(self.save_interim(report))

    def _show(self, report: Report) -> None:
        self.terminal.show(report.to_text(color=self.terminal.color))

    def finish(self, outcome: Outcome, *, saves_first: bool = False) -> Exit:
        """`saves_first` is for a program that was stopped, and may have left its output blocked."""
        report = self._complete(outcome.report if outcome.is_saved else self._stamped(outcome.report))
        if saves_first:
            self._outputs.keep_current(replace(report, is_partial=True))
        self._show(report)
        code = outcome._replace(report=report).exit_code
        return code if self._outputs.save(report, self.terminal) else Exit.USAGE
