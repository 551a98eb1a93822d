"""Baselines: the fingerprints that a project has accepted. docs/pytest.md describes the format."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from leakcheck.render.files import FileFormatError, StrPath, read_json, write_atomically
from leakcheck.report import KINDS, Finding

FORMAT = "leakcheck-baseline"
VERSION = 1
_FINGERPRINT = re.compile(r"[0-9a-f]{8}")
_INDEX = re.compile(r"\[[0-9]+\]")


class Entry(NamedTuple):
    fingerprint: str
    kind: str
    holder: str
    tests: tuple[str, ...]
    """Empty where any test could be the one that shows it."""


@dataclass(frozen=True)
class Baseline:
    entries: dict[str, Entry] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)
    """How many tests were judged in each file. A run that matches it can tell that an entry without tests is stale."""

    @classmethod
    def load(cls, path: StrPath) -> "Baseline":
        data = read_json(path)
        try:
            return cls.from_dict(data)
        except ValueError as error:
            raise FileFormatError(path, str(error)) from None

    @classmethod
    def from_dict(cls, data: object) -> "Baseline":
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError(f'it is not a leakcheck baseline, which has "format": "{FORMAT}"')
        version, rows, files = data.get("version"), data.get("entries"), data.get("files", {})
        if type(version) is not int or version < 1:
            raise ValueError('its "version" is missing or is not a whole number')
        if version > VERSION:
            raise ValueError(
                f"it has format version {version}, and this leakcheck reads up to {VERSION}: upgrade it"
            )
        if not isinstance(rows, list):
            raise ValueError('its "entries" is missing or is not a list')
        if not isinstance(files, dict) or any(type(count) is not int for count in files.values()):
            raise ValueError('its "files" must give a number of tests for each file')
        entries: dict[str, Entry] = {}
        for number, row in enumerate(rows, start=1):
            entry = _entry(row, number)
            earlier = entries.get(entry.fingerprint, entry)  # a merge of two branches may have left it twice
            entries[entry.fingerprint] = entry._replace(tests=tuple(sorted({*earlier.tests, *entry.tests})))
        return cls(entries, files)

    def excuses(self, finding: Finding, test: str) -> bool:
        entry = self.entries.get(finding.fingerprint)
        return entry is not None and (test in entry.tests or not entry.tests or not _is_nameless(finding))

    def save(self, path: StrPath) -> None:
        entries = sorted(self.entries.values(), key=lambda entry: (entry.holder, entry.fingerprint))
        rows = [entry._asdict() for entry in entries]
        data = {
            "format": FORMAT,
            "version": VERSION,
            "entries": rows,
            "files": dict(sorted(self.files.items())),
        }
        write_atomically(path, json.dumps(data, indent=2) + "\n")


def _entry(row: Any, number: int) -> Entry:
    if not isinstance(row, dict):
        raise ValueError(f"entry {number} is not an object")
    fingerprint, kind = row.get("fingerprint"), row.get("kind", "leak")
    holder, tests = row.get("holder", ""), row.get("tests", [])
    if not isinstance(fingerprint, str) or not _FINGERPRINT.fullmatch(
        fingerprint := fingerprint.strip().lower()
    ):
        raise ValueError(f'the "fingerprint" of entry {number} is not 8 hexadecimal digits in quotes')
    if kind not in KINDS or not isinstance(holder, str):
        raise ValueError(f'entry {number} has a wrong "kind" or "holder"')
    if not isinstance(tests, list) or not all(isinstance(test, str) for test in tests):
        raise ValueError(f'the "tests" of entry {number} is not a list of strings')
    return Entry(fingerprint, kind, holder, tuple(tests))


def _is_nameless(finding: Finding) -> bool:
    """Unrelated leaks in native code share one fingerprint, so accepting one must not accept them all."""
    return finding.holder.startswith(("<native", "<allocator", "<uncollectable"))


def _each_test_adds(finding: Finding) -> bool:
    """Every test that appends to a list shows that leak. A lazy global or a cache is filled by whichever is first."""
    line = finding.chain.line
    return _is_nameless(finding) or bool(_INDEX.match(line.removeprefix(finding.holder)))


def _file_of(test: str) -> str:
    return test.partition("::")[0]


class Run:
    """What one session saw of a baseline's entries and tests. It keeps nothing of a test that has no entry."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._listed = {test for entry in baseline.entries.values() for test in entry.tests}
        self._ran: dict[str, bool] = {}
        self._judged, self._unjudged = Counter[str](), Counter[str]()
        self._found: dict[str, Entry] = {}
        self._shown_by: dict[str, set[str]] = {}
        self._by_any_test: set[str] = set()

    def saw_test(self, test: str, *, judged: bool) -> None:
        (self._judged if judged else self._unjudged)[_file_of(test)] += 1
        if test in self._listed:
            self._ran[test] = judged

    def saw_fixture(self, name: str) -> None:
        if name in self._listed:
            self._ran[name] = True

    def saw_finding(self, finding: Finding, test: str) -> None:
        entry = Entry(finding.fingerprint, finding.kind, finding.holder, ())
        self._found[entry.fingerprint] = min(entry, self._found.get(entry.fingerprint, entry))
        self._shown_by.setdefault(entry.fingerprint, set()).add(test)
        if not _each_test_adds(finding):
            self._by_any_test.add(entry.fingerprint)

    def updated(self, root: Path, *, is_whole: bool) -> Baseline:
        """Return the baseline after this run. `is_whole` says that no test of a file that ran was left out."""
        files = {name: count for name, count in self._baseline.files.items() if (root / name).is_file()}
        ran = self._judged.keys() | self._unjudged.keys()
        is_complete = (
            is_whole
            and bool(self._judged)
            and all(
                self._judged[name] >= count or (name in ran and not self._unjudged[name])
                for name, count in files.items()
            )
        )

        def is_settled(test: str) -> bool:
            """Whether this run judged the test, or shows that it is gone."""
            if test in self._ran:
                return self._ran[test]
            if "::" not in test or "::fixture " in test:
                return is_complete
            return (is_whole and _file_of(test) in ran) or not (root / _file_of(test)).exists()

        entries = {}
        for key, entry in {**self._baseline.entries, **self._found}.items():
            old = self._baseline.entries.get(key)
            tests = {test for test in (old.tests if old else ()) if not is_settled(test)}
            by_any_test = key in self._by_any_test or (old is not None and not old.tests and not is_complete)
            if by_any_test or tests or key in self._found:
                tests = set() if by_any_test else tests | self._shown_by.get(key, set())
                entries[key] = entry._replace(tests=tuple(sorted(tests)))
        for name, count in self._judged.items():
            files[name] = count if is_whole and not self._unjudged[name] else max(count, files.get(name, 0))
        return Baseline(entries, files)
