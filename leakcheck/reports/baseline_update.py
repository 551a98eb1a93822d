"""What a session proves about a baseline. An entry goes only on evidence, never because a test was not seen."""

import os
from dataclasses import replace

from leakcheck.reports.baseline import Baseline, Entry, could_show, file_of, is_nameless
from leakcheck.reports.model import Finding


class BaselineUpdate:
    """Works out the next baseline from what a session saw. Tests are named by the absolute path of their file."""

    def __init__(self, start: Baseline) -> None:
        """Only what was in the baseline at the `start` can be dropped. The rest is another run's news."""
        self._start = start
        self.gone: set[str] = set()
        """Listed tests that their file no longer defines."""
        self.defined: dict[str, list[str]] = {}
        """All the tests of each file that was collected, selected or not."""
        self.varying: set[str] = set()
        """Files that may define more tests in another run."""
        self._judged: dict[str, frozenset[str]] = {}
        self._unjudged: set[str] = set()
        self._fixtures: dict[str, frozenset[str] | None] = {}
        self._found: dict[str, Entry] = {}
        self._shown_by: dict[str, set[str]] = {}
        self._by_any_test: set[str] = set()

    def saw_test(self, test: str, *, judged: bool, devices: frozenset[str] = frozenset()) -> None:
        """`devices` may also have `HOST` and `CYCLES`."""
        if judged:
            self._judged[test] = devices
        else:
            self._unjudged.add(test)

    def saw_fixture(self, name: str, *, judged: bool) -> None:
        self._fixtures[name] = frozenset() if judged else None

    def saw_finding(self, finding: Finding, test: str) -> None:
        entry = Entry(finding.fingerprint, finding.kind, finding.holder, (), finding.is_of_host)
        self._found[entry.fingerprint] = min(entry, self._found.get(entry.fingerprint, entry))
        self._shown_by.setdefault(entry.fingerprint, set()).add(test)
        # Every test that appends to a list shows that leak. A lazy global or a cache is filled by whichever is first.
        if not (finding.is_appended or is_nameless(finding)):
            self._by_any_test.add(entry.fingerprint)

    def applied_to(self, baseline: Baseline) -> Baseline:
        files = {name: count for name, count in baseline.files.items() if os.path.exists(name)}
        counts = dict.fromkeys(map(file_of, self._judged), 0)
        for test in self._judged:
            counts[file_of(test)] += 1
        unjudged = {
            test for test in baseline.unjudged if test not in self._judged and not self._is_gone(test)
        }
        covered = {
            name
            for name, tests in self.defined.items()
            if all(test in self._judged or test in unjudged for test in tests)
            and (name not in self.varying or counts.get(name, 0) >= files.get(name, 0))
        }
        is_complete = bool(files) and covered >= files.keys()

        entries = {}
        for key in baseline.entries.keys() | self._found.keys():
            if entry := self._updated(key, baseline.entries.get(key), is_complete):
                entries[key] = entry
        by_any_test = {key for key, entry in entries.items() if not entry.tests}
        # A test that was not judged cannot be behind an entry if the entries showed without it, or its file is new.
        is_explained = by_any_test <= self._found.keys()
        unjudged |= {test for test in self._unjudged if is_explained or file_of(test) not in files}
        for name, count in counts.items():
            files[name] = count if name in covered else max(count, files.get(name, 0))
        return replace(
            baseline, entries=entries, files=files, unjudged=frozenset(unjudged if by_any_test else ())
        )

    def _updated(self, key: str, old: Entry | None, is_complete: bool) -> Entry | None:
        entry, at_start = self._found.get(key, old), self._start.entries.get(key)
        assert entry is not None
        tests = set(old.tests if old else ())
        by_any_test = old is not None and not old.tests
        if at_start is not None:
            tests -= {test for test in at_start.tests if self._clears(test, entry, is_complete)}
            if is_complete and all(could_show(entry, devices) for devices in self._judged.values()):
                by_any_test = False
        if by_any_test or key in self._by_any_test:
            return entry._replace(tests=())
        tests |= self._shown_by.get(key, set())
        return entry._replace(tests=tuple(sorted(tests))) if tests else None

    def _clears(self, test: str, entry: Entry, is_complete: bool) -> bool:
        devices = self._judged.get(test, self._fixtures.get(test))
        if devices is not None:
            return could_show(entry, devices)
        is_unused_fixture = "::fixture " in f"::{test}" and is_complete and not self._unjudged
        return self._is_gone(test) or (is_unused_fixture and test not in self._fixtures)

    def _is_gone(self, test: str) -> bool:
        return test in self.gone or ("::" in test and not os.path.exists(file_of(test)))
