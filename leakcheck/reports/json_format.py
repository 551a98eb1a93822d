"""A report as JSON data, and back. docs/report-format.md describes the format."""

import math
import re
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

from leakcheck.reports.model import (
    AXES,
    DEFAULT_FAIL_ON,
    KINDS,
    TRENDS,
    Chain,
    DeviceUsage,
    Finding,
    Link,
    Rate,
    ReportData,
    Series,
    Unmeasured,
)
from leakcheck.sizes import MAX_SIZE

FORMAT = "leakcheck-report"
VERSION = 1

_FINGERPRINT = re.compile(r"[0-9A-Za-z]{0,64}")
_T = TypeVar("_T")
_Read = Callable[[object], _T]


def to_dict(report: ReportData) -> dict[str, Any]:
    """Return `report` as dicts, lists, strings and numbers."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "subject": report.subject,
        "failed": report.failed,
        "fail_on": sorted(report.fail_on),
        "checked": report.checked,
        "notes": list(report.notes),
        "findings": [_finding_to_dict(finding) for finding in report.findings],
        "excused": [_finding_to_dict(finding) for finding in report.excused],
        "unmeasured": [dict(vars(entry)) for entry in report.unmeasured],
        "devices": [dict(vars(usage)) for usage in report.devices],
        "series": [
            {
                **vars(series),
                "points": [list(point) for point in series.points],
                "labels": list(series.labels),
            }
            for series in report.series
        ],
    }


def _finding_to_dict(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "holder": finding.holder,
        "fingerprint": finding.fingerprint,
        "count": finding.count,
        "nbytes": finding.nbytes,
        "rate": finding.rate and dict(vars(finding.rate)),
        "objects": [list(pair) for pair in finding.objects],
        "devices": [list(pair) for pair in finding.devices],
        "chain": [{"edge": link.edge, "target": link.target} for link in finding.chain],
        "hint": finding.hint,
        "notes": list(finding.notes),
        "sites": [list(pair) for pair in finding.sites],
        "tests": list(finding.tests),
    }


def from_dict(data: object) -> ReportData:
    """Return the report in `data`, or raise a `ValueError` whose text continues a sentence about the file."""
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        other = data.get("format") if isinstance(data, dict) else None
        found = f'its "format" is {_show(other)}' if other else f'it lacks "format": "{FORMAT}"'
        raise ValueError(f"is not a leakcheck report: {found}")
    version = data.get("version")
    if isinstance(version, bool) or not isinstance(version, int | float) or version < 1 or version % 1:
        raise ValueError(f'has no valid "version": found {_show(version)}')
    if version > VERSION:
        raise ValueError(
            f"is a newer report (version {version}; this leakcheck reads up to {VERSION}): upgrade leakcheck"
        )
    try:
        return _REPORT(data)
    except _Invalid as error:
        raise ValueError(f"is not a valid report: {error.where.lstrip('.')} {error.problem}") from None


class _Invalid(Exception):
    """Collects the way to a bad value as it travels up, so that good input pays nothing for it."""

    def __init__(self, problem: str, where: str = "") -> None:
        self.problem = problem
        self.where = where

    def under(self, step: str) -> "_Invalid":
        return _Invalid(self.problem, step + self.where)


def _show(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return "null" if value is None else repr(value[:40] if isinstance(value, str) else value)


def _expected(what: str, value: object) -> _Invalid:
    return _Invalid(f"must be {what}, not {_show(value)}")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise _expected("text", value)
    return value


def _fingerprint(value: object) -> str:
    if not _FINGERPRINT.fullmatch(_text(value)):
        raise _expected("letters and digits", value)
    return _text(value)


def _number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _expected("a number", value)
    if abs(value) > MAX_SIZE or math.isnan(value):
        raise _expected("a number within 64 bits", value)
    return value


def _whole(value: object) -> int:
    number = _number(value)
    if number % 1:
        raise _expected("a whole number", value)
    return int(number)


def _amount(value: object) -> int:
    number = _whole(value)
    if number < 0:
        raise _expected("zero or more", value)
    return number


def _one_of(choices: Collection[str]) -> _Read[str]:
    def read(value: object) -> str:
        if _text(value) not in choices:
            raise _expected("one of " + ", ".join(map(repr, choices)), value)
        return _text(value)

    return read


def _list_of(read_item: _Read[_T]) -> _Read[tuple[_T, ...]]:
    def read(value: object) -> tuple[_T, ...]:
        if not isinstance(value, list | tuple):
            raise _expected("a list", value)
        items: list[_T] = []
        try:
            for item in value:
                items.append(read_item(item))
        except _Invalid as error:
            raise error.under(f"[{len(items)}]") from None
        return tuple(items)

    return read


def _pair_of(first: _Read[Any], second: _Read[Any]) -> _Read[tuple[Any, Any]]:
    def read(value: object) -> tuple[Any, Any]:
        if not isinstance(value, list | tuple) or len(value) != 2:
            raise _expected("a list of two", value)
        return first(value[0]), second(value[1])

    return read


class _Record(Generic[_T]):
    """Reads a JSON object. An optional key may be missing or null; unknown keys are skipped."""

    def __init__(
        self, make: Callable[..., _T], required: dict[str, _Read[Any]], **optional: _Read[Any]
    ) -> None:
        self._make = make
        self._required = required
        self._readers = {**required, **optional}

    def __call__(self, value: object) -> _T:
        if not isinstance(value, dict):
            raise _expected("an object", value)
        fields = {}
        for key, read in self._readers.items():
            try:
                if value.get(key) is not None:
                    fields[key] = read(value[key])
                elif key in self._required:
                    raise _Invalid("is missing")
            except _Invalid as error:
                raise error.under(f".{key}") from None
        return self._make(**fields)


def _series(**fields: Any) -> Series:
    series = Series(**fields)
    if series.labels and len(series.labels) != len(series.points):
        raise _Invalid("must have one label for each point", ".labels")
    return series


def _report(fail_on: Collection[str] = DEFAULT_FAIL_ON, **fields: Any) -> ReportData:
    return ReportData(fail_on=frozenset(fail_on), **fields)


_TEXTS = _list_of(_text)
_TALLY = _list_of(_pair_of(_text, _amount))
_LINKS = _list_of(_Record(Link, {"edge": _text, "target": _text}))
_FINDINGS = _list_of(
    _Record(
        Finding,
        {"kind": _one_of(KINDS), "holder": _text, "fingerprint": _fingerprint},
        count=_amount,
        nbytes=_amount,
        rate=_Record(Rate, {"per": _one_of(AXES)}, count=_number, nbytes=_number),
        objects=_TALLY,
        devices=_TALLY,
        chain=lambda value: Chain(_LINKS(value)),
        hint=_text,
        notes=_TEXTS,
        sites=_TALLY,
        tests=_TEXTS,
    )
)
_SERIES = _Record(
    _series,
    {
        "name": _text,
        "unit": _one_of(("bytes", "objects")),
        "axis": _one_of(AXES),
        "points": _list_of(_pair_of(_number, _number)),
    },
    fingerprint=_fingerprint,
    trend=_one_of((*TRENDS, "")),
    labels=_TEXTS,
)
_USAGE = _Record(DeviceUsage, {"device": _text, "reader": _text}, growth=_whole, peak=_whole, limit=_amount)
_REPORT = _Record(
    _report,
    {"subject": _text, "findings": _FINDINGS},
    fail_on=_list_of(_one_of((*KINDS, "unmeasured"))),
    checked=_amount,
    notes=_TEXTS,
    excused=_FINDINGS,
    unmeasured=_list_of(_Record(Unmeasured, {"subject": _text, "reason": _text})),
    devices=_list_of(_USAGE),
    series=_list_of(_SERIES),
)
