"""Baselines: the fingerprints that a project has accepted. docs/baselines.md describes the format."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from leakcheck.reports.files import StrPath, load, write_atomically
from leakcheck.reports.json_format import VERSION, convert, require_format, version_for
from leakcheck.reports.model import Finding, Kind

FORMAT = "leakcheck-baseline"
HOST, CYCLES = "host memory", "cycles"
"""What a check may have looked at, besides tensors and the devices that it names."""
_FINGERPRINT = re.compile(r"[0-9a-f]{8}")


class Entry(NamedTuple):
    """One accepted holder."""

    fingerprint: str
    kind: Kind
    holder: str
    tests: tuple[str, ...]
    """Empty where any test could be the one that shows it."""
    host: bool = False
    """Whether only a check of host memory shows it."""


@dataclass(frozen=True)
class _StoredEntry:
    """An entry as people may type it, with nothing but its fingerprint."""

    fingerprint: str
    kind: Kind = "leak"
    holder: str = ""
    tests: tuple[str, ...] = ()
    host: bool = False


@dataclass(frozen=True)
class _StoredBaseline:
    """The keys of a baseline file, for msgspec to check."""

    entries: list[_StoredEntry]
    files: dict[str, int] = field(default_factory=dict)
    unjudged: frozenset[str] = frozenset()
    root: str = "."


@dataclass(frozen=True)
class Baseline:
    """The holders that a project has accepted, by fingerprint."""

    entries: dict[str, Entry] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)
    """How many tests were judged in each file. A run that matches it can tell that an entry without tests is stale."""
    unjudged: frozenset[str] = frozenset()
    """The tests that such a run may skip, since no entry came from them."""
    root: str = "."
    """The folder that the paths of tests start from, relative to the baseline's own."""

    @classmethod
    def load(cls, path: StrPath) -> "Baseline":
        return load(path, cls.from_dict)

    @classmethod
    def from_dict(cls, data: object) -> "Baseline":
        data = require_format(data, FORMAT, VERSION)
        try:  # msgspec fails on an unknown key with a lone surrogate
            stored = convert({key: value for key, value in data.items() if key.isascii()}, _StoredBaseline)
        except ValueError as error:
            raise ValueError(f"is not a valid baseline: {error}") from None
        entries: dict[str, Entry] = {}
        for number, row in enumerate(stored.entries, start=1):
            if not _FINGERPRINT.fullmatch(key := row.fingerprint.strip().lower()):
                raise ValueError(f'has a "fingerprint" that is not 8 hexadecimal digits, in entry {number}')
            earlier = entries.get(key, row)  # a merge of two branches may have left it twice
            entries[key] = Entry(
                key, row.kind, row.holder, tuple(sorted({*earlier.tests, *row.tests})), row.host
            )
        return cls(entries, stored.files, stored.unjudged, stored.root)

    def excuses(self, finding: Finding, test: str) -> bool:
        entry = next(filter(None, map(self.entries.get, (finding.fingerprint, *finding.aliases))), None)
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
        rows = [{k: v for k, v in entry._asdict().items() if k != "host" or v} for entry in entries]
        data = {
            "format": FORMAT,
            "version": version_for({entry.kind for entry in entries}),
            "entries": rows,
            "files": dict(sorted(self.files.items())),
        }
        if self.unjudged:
            data["unjudged"] = sorted(self.unjudged)
        if self.root != ".":
            data["root"] = self.root
        write_atomically(path, json.dumps(data, indent=2) + "\n")


def is_nameless(finding: Finding) -> bool:
    """Unrelated leaks in native code or a registry share one fingerprint. Accepting one must not accept them all."""
    if finding.is_registry or finding.holder.startswith(("<native", "<allocator", "<uncollectable")):
        return True
    return _is_native_cause(finding.kind, finding.holder) and not finding.chain


def _is_native_cause(kind: Kind, holder: str) -> bool:
    """Whether it is `<kernel cache>` or the like. A chain from a fixture or a native object starts with "<" too."""
    is_root = holder.startswith(("<fixture", "<allocator", "<native")) and ": " not in holder
    return kind == "growth" and holder.startswith("<") and holder.endswith(">") and not is_root


def could_show(entry: Entry, looked_at: frozenset[str]) -> bool:
    """Growth shows only to a check that reads its device or host memory, and a cycle only where it is sought."""
    if entry.holder.startswith("<allocator"):
        return any(entry.holder == f"<allocator of {device}>" for device in looked_at)
    if entry.host or _is_native_cause(entry.kind, entry.holder):
        return HOST in looked_at
    if entry.kind == "cycle":
        return CYCLES in looked_at
    return entry.kind != "growth" or bool(looked_at - {HOST, CYCLES})


def file_of(test: str) -> str:
    return test.partition("::")[0]


def _is_same(listed: str, test: str) -> bool:
    """A relative name lacks the folders above its rootdir, and a fixture of the rootdir has no path at all."""
    longer, shorter = (listed, test) if len(listed) > len(test) else (test, listed)
    return longer == shorter or longer.endswith((f"/{shorter}", f"::{shorter}"))
