"""How a command ends."""

from enum import IntEnum
from typing import NamedTuple

from leakcheck.reports.model import ReportData


class Exit(IntEnum):
    """The exit codes. docs/command-line.md gives their meanings."""

    CLEAN = 0
    FINDINGS = 1
    USAGE = 2
    TARGET_FAILED = 3


class UsageError(Exception):
    """The user's mistake. It is shown as one line, with no traceback."""


class Outcome(NamedTuple):
    """What running a target gave."""

    report: ReportData
    target_failed: bool = False
    is_dry_run: bool = False
    """The target was only listed or planned, so the report must not replace a real one."""
    is_saved: bool = False
    """It is one saved report, which keeps the command, date and duration of its own run."""

    @property
    def exit_code(self) -> Exit:
        if self.target_failed:
            return Exit.TARGET_FAILED
        return Exit.FINDINGS if self.report.failed else Exit.CLEAN
