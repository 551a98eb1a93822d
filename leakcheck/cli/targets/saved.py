"""Saved reports as a target. TensorFlow is not imported."""

import os
from collections.abc import Sequence
from dataclasses import replace

from leakcheck.cli.arguments import Arguments
from leakcheck.cli.outcome import Outcome, UsageError
from leakcheck.cli.terminal import Terminal
from leakcheck.engine.options import Options
from leakcheck.reports.files import FileFormatError
from leakcheck.reports.merge import flag_unchecked, merge
from leakcheck.reports.model import ReportData
from leakcheck.reports.report import Report


def load_reports(arguments: Arguments, options: Options, terminal: Terminal) -> Outcome:
    report = _merged(arguments.rest, terminal)
    if arguments.fail_on is not None:
        report = replace(report, fail_on=options.fail_on)
    # The findings are finished, so a glob sees only the holder and the one chain that is shown.
    return Outcome(
        report.accepting(lambda f: options.ignores(f.fingerprint, f.holder, f.chain.line), "ignore"),
        is_saved=len(set(map(os.path.realpath, arguments.rest))) == 1,
    )


def _merged(paths: Sequence[str], terminal: Terminal) -> ReportData:
    reports: dict[str, ReportData] = {}
    for number, path in enumerate({os.path.realpath(path): path for path in paths}.values(), start=1):
        terminal.progress(f"reading report {number} of {len(paths)}")
        try:
            reports[path] = flag_unchecked(Report.load(path), path)
        except FileFormatError as error:
            raise UsageError(str(error)) from None
    if len(reports) == 1:
        return next(iter(reports.values()))
    named = (_with_source(report, path) for path, report in reports.items())
    return merge(named, f"{len(reports)} reports")


def _with_source(report: ReportData, path: str) -> ReportData:
    """Each file has series and accounts of the same names, which would be impossible to tell apart."""
    return replace(
        report,
        series=tuple(replace(one, name=f"{one.name} in {path}") for one in report.series),
        accounts=tuple(
            replace(one, process=f"{one.process or report.subject} in {path}") for one in report.accounts
        ),
    )
