"""Combines reports by holder. The result does not depend on the order in which they come."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from leakcheck.reports.model import DEFAULT_FAIL_ON, DeviceUsage, Finding, ReportData, Series, Unmeasured
from leakcheck.reports.render.text import ranked

_Pairs = tuple[tuple[str, int], ...]


def _largest_first(totals: Counter[str]) -> _Pairs:
    return tuple(sorted(totals.items(), key=lambda pair: (-pair[1], pair[0])))


class _Holder:
    """The sum of one holder's findings. It shows the chain of the largest."""

    def __init__(self, finding: Finding) -> None:
        self._findings = self._count = self._nbytes = 0
        self._objects, self._devices, self._sites = Counter[str](), Counter[str](), Counter[str]()
        self._tests: set[str] = set()
        self._by_test = Counter[str]()
        self._retained: dict[str, int] = {}
        self._is_estimate = False
        self._shown = finding
        self.add(finding)

    def add(self, finding: Finding) -> None:
        self._shown = min(self._shown, finding, key=lambda f: (-f.size, -f.count, f.tests, f.chain))
        self._tests.update(finding.tests)
        self._findings += 1
        self._count += finding.count
        self._nbytes += finding.nbytes
        self._objects.update(dict(finding.objects))
        self._devices.update(dict(finding.devices))
        self._sites.update(dict(finding.sites))
        self._by_test.update(dict(finding.by_test))
        self._is_estimate |= finding.is_estimate
        if finding.retained is not None:
            # The size of a leak's container includes what earlier tests of that process put there.
            is_whole = finding.kind == "leak" and finding.grows_at is not None and not finding.excused_by
            so_far = self._retained.get(key := "whole" if is_whole else "parts", 0)
            self._retained[key] = max(so_far, finding.retained) if is_whole else so_far + finding.retained

    def finding(self) -> Finding:
        shown = replace(self._shown, tests=tuple(sorted(self._tests)))
        if self._findings == 1 or shown.kind == "peak":  # peaks come one after the other
            return shown
        return replace(
            shown,
            count=self._count,
            nbytes=self._nbytes,
            objects=_largest_first(self._objects),
            devices=_largest_first(self._devices),
            sites=_largest_first(self._sites),
            by_test=_largest_first(self._by_test),
            retained=sum(self._retained.values()) if self._retained else None,
            is_estimate=self._is_estimate,
        )


def combined(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return one finding for each holder and kind, ranked."""
    holders: dict[tuple[str, str], _Holder] = {}
    for finding in findings:
        _add_to(holders, finding)
    return _ranked(holders)


def _add_to(holders: dict[tuple[str, str], _Holder], finding: Finding) -> None:
    if (key := (finding.kind, finding.fingerprint)) in holders:
        holders[key].add(finding)
    else:
        holders[key] = _Holder(finding)


def _ranked(holders: dict[tuple[str, str], _Holder]) -> tuple[Finding, ...]:
    return tuple(ranked(tuple(holder.finding() for holder in holders.values())))


class Merger:
    """Takes reports one at a time and keeps nothing of those that are clean."""

    def __init__(self) -> None:
        self._findings: dict[tuple[str, str], _Holder] = {}
        self._excused: dict[tuple[str, str], _Holder] = {}
        self._unmeasured: set[Unmeasured] = set()
        self._devices: dict[tuple[str, str], DeviceUsage] = {}
        self._series: list[Series] = []
        self._notes: set[str] = set()
        self._fail_on: frozenset[str] | None = None
        self._checked = 0

    def add(self, report: ReportData) -> None:
        for findings, holders in ((report.findings, self._findings), (report.excused, self._excused)):
            for finding in findings:
                _add_to(holders, finding if finding.tests else replace(finding, tests=(report.subject,)))
        for usage in report.devices:
            self._add_usage(usage)
        self._unmeasured.update(report.unmeasured)
        self._series += report.series
        self._notes.update(report.notes)
        self._fail_on = report.fail_on | (self._fail_on or frozenset())
        self._checked += report.checked

    def _add_usage(self, usage: DeviceUsage) -> None:
        key = (usage.device, usage.reader)
        if known := self._devices.get(key):
            highest = max(known, usage, key=lambda u: (u.peak or 0, u.peak is not None, u.limit or 0))
            usage = replace(highest, growth=known.growth + usage.growth)
        self._devices[key] = usage

    def result(self, subject: str) -> ReportData:
        return ReportData(
            subject,
            findings=_ranked(self._findings),
            excused=_ranked(self._excused),
            unmeasured=tuple(sorted(self._unmeasured, key=lambda entry: (entry.subject, entry.reason))),
            devices=tuple(usage for _, usage in sorted(self._devices.items())),
            series=tuple(
                sorted(self._series, key=lambda series: (series.name, series.labels, series.points))
            ),
            fail_on=DEFAULT_FAIL_ON if self._fail_on is None else self._fail_on,
            checked=self._checked,
            notes=tuple(sorted(self._notes)),
        )


def flag_unchecked(report: ReportData, subject: str) -> ReportData:
    """Count a run that checked nothing as not measured. Its zero would vanish in a sum."""
    if report.checked or report.unmeasured:
        return report
    return replace(report, unmeasured=(Unmeasured(subject, "It checked nothing."),))


def merge(reports: Iterable[ReportData], subject: str) -> ReportData:
    merger = Merger()
    for report in reports:
        merger.add(report)
    return merger.result(subject)
