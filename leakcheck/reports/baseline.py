"""Baselines: the fingerprints that a project has accepted. docs/pytest.md describes the format."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from leakcheck.reports.files import FileFormatError, StrPath, read_json, write_atomically
from leakcheck.reports.model import KINDS, Finding

FORMAT = "leakcheck-baseline"
VERSION = 1
_FINGERPRINT = re.compile(r"[0-9a-f]{8}")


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
    unjudged: frozenset[str] = frozenset()
    """The tests that such a run may skip, since no entry came from them."""
    root: str = "."
    """The folder that the paths of tests start from, relative to the baseline's own."""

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
        unjudged, root = data.get("unjudged", []), data.get("root", ".")
        if not isinstance(unjudged, list) or not all(isinstance(text, str) for text in (*unjudged, root)):
            raise ValueError('its "unjudged" must be a list of tests, and its "root" a folder')
        entries: dict[str, Entry] = {}
        for number, row in enumerate(rows, start=1):
            entry = _entry(row, number)
            earlier = entries.get(entry.fingerprint, entry)  # a merge of two branches may have left it twice
            entries[entry.fingerprint] = entry._replace(tests=tuple(sorted({*earlier.tests, *entry.tests})))
        return cls(entries, files, frozenset(unjudged), root)

    def excuses(self, finding: Finding, test: str) -> bool:
        entry = self.entries.get(finding.fingerprint)
        if entry is None or finding.kind == "peak":  # a limit is the test's own demand
            return False
        return (
            not entry.tests or not is_nameless(finding) or any(_is_same(each, test) for each in entry.tests)
        )

    def with_paths(self, convert: Callable[[str], str]) -> "Baseline":
        """Return this baseline with the path of every file converted."""

        def renamed(test: str) -> str:
            file, joint, rest = test.partition("::")
            return f"{convert(file)}::{rest}" if joint else test

        return replace(
            self,
            entries={
                key: entry._replace(tests=tuple(sorted(map(renamed, entry.tests))))
                for key, entry in self.entries.items()
            },
            files={convert(name): count for name, count in self.files.items()},
            unjudged=frozenset(map(renamed, self.unjudged)),
        )

    def save(self, path: StrPath) -> None:
        entries = sorted(self.entries.values(), key=lambda entry: (entry.holder, entry.fingerprint))
        rows = [entry._asdict() for entry in entries]
        data = {
            "format": FORMAT,
            "version": VERSION,
            "entries": rows,
            "files": dict(sorted(self.files.items())),
        }
        if self.unjudged:
            data["unjudged"] = sorted(self.unjudged)
        if self.root != ".":
            data["root"] = self.root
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


def is_nameless(finding: Finding) -> bool:
    """Unrelated leaks in native code share one fingerprint, so accepting one must not accept them all."""
    return finding.holder.startswith(("<native", "<allocator", "<uncollectable"))


def file_of(test: str) -> str:
    return test.partition("::")[0]


def _is_same(listed: str, test: str) -> bool:
    """A relative name lacks the folders above its rootdir, and a fixture of the rootdir has no path at all."""
    longer, shorter = (listed, test) if len(listed) > len(test) else (test, listed)
    return longer == shorter or longer.endswith((f"/{shorter}", f"::{shorter}"))
