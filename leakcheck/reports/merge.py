"""Combines reports by holder. The result does not depend on the order in which they come."""

from collections import Counter
from collections.abc import Hashable, Iterable
from copy import copy
from dataclasses import replace
from typing import TypeVar

from leakcheck.reports.model import (
    DEFAULT_FAIL_ON,
    WORTH_SHOWING,
    Account,
    DeviceUsage,
    Finding,
    ReportData,
    Series,
    Unmeasured,
)
from leakcheck.reports.render.text import ranked

_T = TypeVar("_T")
_Pairs = tuple[tuple[str, int], ...]
_Holders = dict[tuple[str, str, str], "_Holder"]


def _largest_first(totals: Counter[str]) -> _Pairs:
    return tuple(sorted(totals.items(), key=lambda pair: (-pair[1], pair[0])))


def _is_whole(finding: Finding) -> bool:
    """The size of a leak's container includes what earlier tests of that process put there."""
    return finding.kind == "leak" and finding.grows_at is not None and not finding.excused_by


def _precedence(f: Finding) -> tuple[object, ...]:
    own_size = f.nbytes if _is_whole(f) else f.size
    return (-own_size, -f.count, f.tests, f.chain, f.branches, f.hint, f.notes, repr((f.rate, f.grows_at)))


class _Holder:
    """The sum of one holder's findings. It shows the chain of the largest."""

    def __init__(self, finding: Finding, source: Hashable) -> None:
        self._findings = self._count = self._nbytes = 0
        self._objects, self._devices, self._sites = Counter[str](), Counter[str](), Counter[str]()
        self._tests: set[str] = set()
        self._by_test = Counter[str]()
        self._others: set[str] = set()
        self._aliases: set[str] = set()
        self._parts = 0
        self._wholes: dict[Hashable, int] = {}
        self._lengths: dict[Hashable, int] = {}
        self._is_estimate = self._was_weighed = self._has_unknown = False
        self._shown = finding
        self.add(finding, source)

    def add(self, finding: Finding, source: Hashable) -> None:
        self._shown = min(self._shown, finding, key=_precedence)
        self._others.update(finding.other_holders)
        self._aliases.update(finding.aliases)
        self._tests.update(finding.tests)
        self._findings += 1
        self._count += finding.count
        self._nbytes += finding.nbytes
        self._objects.update(dict(finding.objects))
        self._devices.update(dict(finding.devices))
        self._sites.update(dict(finding.sites))
        self._by_test.update(dict(finding.by_test))
        self._is_estimate |= finding.is_estimate
        self._was_weighed |= finding.retained is not None
        self._has_unknown |= finding.has_unknown_size
        if finding.retained is not None and _is_whole(finding):
            self._wholes[source] = max(self._wholes.get(source, 0), finding.retained)
        else:
            self._parts += finding.size
        if finding.length is not None:
            self._lengths[source] = max(self._lengths.get(source, 0), finding.length)

    def _retained(self) -> int | None:
        total = self._parts + sum(self._wholes.values())
        return total if self._was_weighed and not (self._has_unknown and total < WORTH_SHOWING) else None

    def finding(self) -> Finding:
        shown = replace(self._shown, tests=tuple(sorted(self._tests)))
        if self._findings == 1 or shown.kind == "peak":  # peaks come one after the other
            return shown
        count, objects = self._count, _largest_first(self._objects)
        length = None if shown.length is None else sum(self._lengths.values())
        if length and shown.is_of_host and shown.count == shown.length and len(shown.objects) == 1:
            count, objects = length, ((shown.objects[0][0], length),)  # each counted the whole container
        return replace(
            shown,
            count=count,
            nbytes=self._nbytes,
            objects=objects,
            devices=_largest_first(self._devices),
            sites=_largest_first(self._sites),
            by_test=_largest_first(self._by_test),
            retained=self._retained(),
            length=length,
            other_holders=tuple(sorted(self._others)),
            aliases=tuple(sorted(self._aliases)),
            is_estimate=self._is_estimate,
        )


def combined(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return one finding for each holder, kind and process, ranked."""
    holders: _Holders = {}
    for finding in findings:
        _add_to(holders, finding, None)
    return _ranked(holders)


def _add_to(holders: _Holders, finding: Finding, source: Hashable) -> None:
    if (key := (finding.kind, finding.fingerprint, finding.process)) in holders:
        holders[key].add(finding, source)
    else:
        holders[key] = _Holder(finding, source)


def _ranked(holders: _Holders) -> tuple[Finding, ...]:
    return tuple(ranked(tuple(holder.finding() for holder in holders.values())))


def _detached(original: _T) -> _T:
    """Return a copy that has containers of its own."""
    twin = copy(original)
    vars(twin).update(
        {name: value.copy() for name, value in vars(twin).items() if isinstance(value, dict | list | set)}
    )
    return twin


class Merger:
    """Takes reports one at a time and keeps nothing of those that are clean."""

    def __init__(self) -> None:
        self._findings: _Holders = {}
        self._excused: _Holders = {}
        self._unmeasured: set[Unmeasured] = set()
        self._devices: dict[tuple[str, str], DeviceUsage] = {}
        self._series: list[Series] = []
        self._notes: set[str] = set()
        self._fail_on: frozenset[str] | None = None
        self._checked = 0
        self._accounts: list[Account] = []
        self._commands: set[str] = set()
        self._starts: set[str] = set()
        self._running: set[str] = set()
        self._seconds = 0.0
        self._is_partial = False

    def add(self, report: ReportData, source: Hashable = None) -> None:
        """Reports with the same `source` come from one process, and so have seen the same containers."""
        for findings, holders in ((report.findings, self._findings), (report.excused, self._excused)):
            for finding in findings:
                _add_to(
                    holders,
                    finding
                    if finding.tests or finding.by_test
                    else replace(finding, tests=(report.subject,)),
                    source,
                )
        for usage in report.devices:
            self._add_usage(usage)
        self._unmeasured.update(report.unmeasured)
        self._series += report.series
        self._notes.update(report.notes)
        self._fail_on = report.fail_on | (self._fail_on or frozenset())
        self._checked += report.checked
        self._accounts += report.accounts
        self._commands.add(report.command)
        self._starts.add(report.started)
        self._running.update(report.running)
        self._seconds = max(self._seconds, report.seconds)
        self._is_partial |= report.is_partial

    def copy(self) -> "Merger":
        """Return a merger that goes on from here by itself."""
        twin = _detached(self)
        for holders in (twin._findings, twin._excused):
            holders.update({key: _detached(holder) for key, holder in holders.items()})
        return twin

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
            accounts=tuple(sorted(self._accounts, key=lambda account: (account.process, repr(account)))),
            command="; ".join(sorted(self._commands - {""})),
            started=min(self._starts - {""}, default=""),
            seconds=self._seconds,
            is_partial=self._is_partial,
            running=tuple(sorted(self._running)),
        )


def flag_unchecked(report: ReportData, subject: str) -> ReportData:
    """Count a run that checked nothing as not measured. Its zero would vanish in a sum."""
    if report.checked or report.unmeasured:
        return report
    return replace(report, unmeasured=(Unmeasured(subject, "It checked nothing."),))


def merge(reports: Iterable[ReportData], subject: str) -> ReportData:
    """Combine the reports of separate runs, such as the shards of a suite."""
    merger = Merger()
    for number, report in enumerate(reports):
        merger.add(report, number)
    return merger.result(subject)
