"""What a test's findings look like on their way to the main process: plain data on its teardown report."""

from dataclasses import replace
from typing import Any, Final, Literal, NamedTuple, TypedDict

from leakcheck.reports import json_format
from leakcheck.reports.model import DEFAULT_FAIL_ON, ReportData

BY_BASELINE = "It is in the baseline."
"""The note shown with a finding that the baseline excused."""

ALWAYS_RECORDED = DEFAULT_FAIL_ON
"""The kinds that a baseline holds, besides those that `fail_on` adds."""

_CLEAN: Final = "clean"


class Message(NamedTuple):
    """What the main process learns about one test."""

    judged: bool = True
    failed_a_check: bool = False
    reports: tuple[ReportData, ...] = ()
    fixtures: tuple[ReportData, ...] = ()
    process: str = ""
    """The xdist worker, or for an isolated test the test itself. Empty for the main process."""


class _Packed(TypedDict):
    """A `Message` in the built-in types that xdist can send."""

    judged: bool
    failed_a_check: bool
    reports: list[dict[str, Any]]
    fixtures: list[dict[str, Any]]
    process: str


def _has_news(report: ReportData) -> bool:
    return bool(report.findings or report.excused or report.unmeasured or report.devices)


def _about(nodeid: str, report: ReportData) -> ReportData:
    return replace(
        report, subject=nodeid, unmeasured=tuple(replace(u, subject=nodeid) for u in report.unmeasured)
    )


def pack(
    nodeid: str,
    reports: list[ReportData],
    fixtures: list[ReportData],
    *,
    judged: bool,
    failed_a_check: bool,
    process: str = "",
) -> _Packed | Literal["clean"]:
    reports = [report for report in reports if _has_news(report)]
    if judged and not (reports or fixtures or failed_a_check):
        return _CLEAN  # pytest keeps every report to the end, so this one must cost nothing
    return _Packed(
        judged=judged,
        failed_a_check=failed_a_check,
        reports=[json_format.to_dict(_about(nodeid, report)) for report in reports],
        fixtures=[json_format.to_dict(report) for report in fixtures],
        process=process,
    )


def unpack(data: _Packed | Literal["clean"]) -> Message:
    if isinstance(data, str):
        return Message()
    reports, fixtures = (tuple(map(json_format.from_dict, data[key])) for key in ("reports", "fixtures"))
    return Message(data["judged"], data["failed_a_check"], reports, fixtures, data["process"])
