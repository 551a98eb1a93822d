"""What a test's findings look like on their way to the main process: plain data on its teardown report."""

from dataclasses import replace
from typing import Any, NamedTuple

from leakcheck.reports import json_format
from leakcheck.reports.model import DEFAULT_FAIL_ON, ReportData

BY_BASELINE = "It is in the baseline."
"""The note that tells a finding that the baseline excused from one that `ignore` did."""

ALWAYS_RECORDED = DEFAULT_FAIL_ON
"""The kinds that a baseline holds, besides those that `fail_on` adds."""

_CLEAN = "clean"


class Message(NamedTuple):
    judged: bool = True
    failed_a_check: bool = False
    reports: tuple[ReportData, ...] = ()
    fixtures: tuple[ReportData, ...] = ()


def _has_news(report: ReportData) -> bool:
    return bool(report.findings or report.excused or report.unmeasured or report.devices)


def _about(nodeid: str, report: ReportData) -> ReportData:
    return replace(
        report, subject=nodeid, unmeasured=tuple(replace(u, subject=nodeid) for u in report.unmeasured)
    )


def pack(
    nodeid: str, reports: list[ReportData], fixtures: list[ReportData], *, judged: bool, failed_a_check: bool
) -> Any:
    reports = [report for report in reports if _has_news(report)]
    if judged and not (reports or fixtures or failed_a_check):
        return _CLEAN  # pytest keeps every report to the end, so this one must cost nothing
    tests = [json_format.to_dict(_about(nodeid, report)) for report in reports]
    return [judged, failed_a_check, tests, [json_format.to_dict(report) for report in fixtures]]


def unpack(data: Any) -> Message:
    if data == _CLEAN:
        return Message()
    judged, failed_a_check, reports, fixtures = data
    return Message(
        judged,
        failed_a_check,
        tuple(map(json_format.from_dict, reports)),
        tuple(map(json_format.from_dict, fixtures)),
    )
