"""A report as JSON data, and back. docs/report-format.md describes the format.

The keys are the fields of the dataclasses in model.py, so a new field with a default needs nothing here.
"""

import re
from collections.abc import Collection
from dataclasses import is_dataclass
from typing import Any, TypedDict, TypeVar

from leakcheck.reports.model import CENSUS, KINDS, Account, Chain, Link, ReportData
from leakcheck.sizes import MAX_SIZE

FORMAT = "leakcheck-report"
VERSION = 2
"""The newest that is read. A file is written as version 1 unless it has a kind that readers of that refuse."""

_FINGERPRINT = re.compile(r"[0-9A-Za-z]{0,64}")
_MAX_PROBLEM = 200  # a message may quote a value of any length
_T = TypeVar("_T")


class _StoredLink(TypedDict):
    """A link of a chain as a file has it."""

    edge: str
    target: str


def to_dict(report: ReportData) -> dict[str, Any]:
    """Return `report` as dicts, lists, strings and numbers."""
    kinds = {*report.fail_on, *(finding.kind for finding in (*report.findings, *report.excused))}
    return {"format": FORMAT, "version": version_for(kinds), "failed": report.failed, **_plain(report)}


def version_for(kinds: Collection[str]) -> int:
    """Return the oldest version of a report or baseline that can hold these kinds."""
    return 2 if "cycle" in kinds else 1


def _plain(value: object) -> Any:
    if isinstance(value, Link):
        return value._asdict()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(value)
    if is_dataclass(value):
        return {name: _plain(getattr(value, name)) for name in value.__dataclass_fields__}
    return value


def from_dict(data: object) -> ReportData:
    """Return the report in `data`, or raise a `ValueError` whose text continues a sentence about the file."""
    stored = require_format(data, FORMAT, VERSION)
    try:
        stored = _tidied(stored)
        if "findings" not in stored:
            raise ValueError("`findings` is missing")
        stored.setdefault("is_census", stored.get("subject") == CENSUS)  # older files lack the key
        report = convert(stored, ReportData)
        _check_values(report)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not a valid report: {str(error)[:_MAX_PROBLEM]}") from None
    return report


def require_format(data: object, name: str, newest: int) -> dict[str, Any]:
    """Return `data` if it says that it is a report or a baseline, as `name` asks, of a version that we read."""
    noun = name.removeprefix("leakcheck-")
    if not isinstance(data, dict) or data.get("format") != name:
        other = data.get("format") if isinstance(data, dict) else None
        found = f'its "format" is {other!r:.40}' if other else f'it lacks "format": "{name}"'
        raise ValueError(f"is not a leakcheck {noun}: {found}")
    version = data.get("version")
    if isinstance(version, bool) or not isinstance(version, int | float) or version < 1 or version % 1:
        raise ValueError(f'has no valid "version": found {version!r:.40}')
    if version > newest:
        raise ValueError(
            f"is a newer {noun} (version {version}; this leakcheck reads up to {newest}): upgrade leakcheck"
        )
    return data


def convert(data: object, wanted: type[_T]) -> _T:
    """Build `wanted` from JSON data, or raise a `ValueError` that says which value does not fit its type."""
    import msgspec

    def chain(_: type, links: object) -> Chain:
        return Chain(Link(**link) for link in convert(links, list[_StoredLink]))

    try:
        return msgspec.convert(data, wanted, dec_hook=chain)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _tidied(value: object) -> Any:
    """Undo what other tools do to JSON: null stands for a missing key, and 3.0 for 3."""
    if isinstance(value, dict):  # our keys are ASCII, and msgspec fails on one with a lone surrogate
        return {key: _tidied(item) for key, item in value.items() if item is not None and key.isascii()}
    if isinstance(value, list):
        return [_tidied(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_values(report: ReportData) -> None:
    """Refuse what has the right type, and still cannot be added up or shown."""
    _check_numbers(report, "$")
    amounts = [report.checked, report.seconds, *(usage.limit or 0 for usage in report.devices)]
    for f in (*report.findings, *report.excused):
        amounts += [
            f.count,
            f.nbytes,
            *(amount for _, amount in (*f.objects, *f.devices, *f.sites, *f.by_test)),
        ]
        amounts += [f.retained or 0, f.length or 0]
        if f.grows_at is not None and not 0 <= f.grows_at < len(f.chain):
            raise ValueError(f"grows_at must be an index into a chain of {len(f.chain)}, not {f.grows_at}")
    for index, a in enumerate(report.accounts):
        _check_lengths(a, f"accounts[{index}]")
        amounts += [a.start, a.peak, a.end, a.seconds, a.available or 0, *a.levels]
        amounts += [*(share.nbytes for share in a.shares), *(nbytes for _, nbytes in a.largest_tests)]
    if min(amounts) < 0:
        raise ValueError(f"a count or a size must be zero or more, not {min(amounts)}")
    shares = [share for account in report.accounts for share in account.shares]
    names = [f.fingerprint for f in (*report.findings, *report.excused)]
    for name in (*names, *(s.fingerprint for s in report.series), *(s.fingerprint for s in shares)):
        if not _FINGERPRINT.fullmatch(name):
            raise ValueError(f"a fingerprint must be letters and digits, not {name!r}")
    for index, series in enumerate(report.series):
        if series.labels and len(series.labels) != len(series.points):
            raise ValueError(f"series[{index}].labels must have one label for each point")
    if unknown := report.fail_on - {*KINDS, "unmeasured"}:
        raise ValueError(f"fail_on has {min(unknown)!r}, which is not a kind")


def _check_lengths(account: Account, where: str) -> None:
    if len(account.levels) != len(account.positions):
        raise ValueError(f"{where}.levels must have one level for each position")
    if account.labels and len(account.labels) != len(account.positions):
        raise ValueError(f"{where}.labels must have one label for each position")
    for index, share in enumerate(account.shares):
        if share.levels and len(share.levels) != len(account.positions):
            raise ValueError(f"{where}.shares[{index}].levels must have one level for each position")


def _check_numbers(value: object, where: str) -> None:
    if isinstance(value, int | float):
        if not abs(value) <= MAX_SIZE:  # NaN fails every comparison
            raise ValueError(f"Expected a number within 64 bits, got {value!r:.40} - at `{where}`")
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            _check_numbers(item, f"{where}[{index}]")
    elif is_dataclass(value):
        for name in value.__dataclass_fields__:
            _check_numbers(getattr(value, name), f"{where}.{name}")
