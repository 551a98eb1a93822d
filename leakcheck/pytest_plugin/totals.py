"""Sums the findings of a session so that the result depends on neither the tests' order nor their workers."""

import re
from collections import Counter
from dataclasses import replace

from leakcheck.reports.merge import Merger, combined
from leakcheck.reports.model import Chain, Finding, Link, ReportData, Series

RETRACES_TO_NOTICE = 3
"""Two tests may well trace a function once each, for training and for inference."""
_TRACES_SHOWN = 4  # enough to see which argument varies
_RETRACING_HINT = (
    "Give it an input_signature or reduce_retracing=True, and pass it tensors, not Python values."
)
_ORDINAL = re.compile(r"(?<=\[)[0-9]+(?=\])|(?<=-)[0-9]+|(?<=pyfunc_)[0-9]+")
_THREAD = re.compile(r"(?<=-)[0-9]+")


def _timeless(finding: Finding) -> Finding:
    """An index or counter says how many tests ran before in that process."""
    links = (Link(_ORDINAL.sub("n", edge), _THREAD.sub("n", target)) for edge, target in finding.chain)
    others = finding.other_holders
    notes = (_ORDINAL.sub("n", note) if note.endswith(others) else note for note in finding.notes)
    timeless_others = tuple(_ORDINAL.sub("n", other) for other in others)
    return replace(finding, chain=Chain(links), notes=tuple(notes), other_holders=timeless_others)


class SessionTotals:
    """Adds the reports of tests and fixtures up to one for the session."""

    def __init__(self) -> None:
        self._merger = Merger()
        self._fixtures: dict[str, ReportData] = {}
        self._built_once: dict[str, Finding] = {}
        self._traces: dict[str, dict[tuple[str, str], Finding]] = {}
        self._bytes = Counter[str]()

    def add_test(self, report: ReportData) -> None:
        kept = []
        for finding in map(_timeless, report.findings):
            if finding.kind == "first-use" and finding.kind not in report.fail_on:
                self._add_built_once(finding, report.subject)
            else:
                kept.append(finding)
        if nbytes := sum(finding.nbytes for finding in kept if finding.kind != "peak"):
            self._bytes[report.subject] += nbytes
        excused = tuple(map(_timeless, report.excused))
        self._merger.add(replace(report, findings=tuple(kept), excused=excused))

    def add_fixture(self, report: ReportData) -> None:
        """Every worker sets a fixture up anew, and so does a random order. It counts once."""
        known_report = self._fixtures.get(report.subject, report)
        if report.findings or report.excused or report.unmeasured:
            self._fixtures[report.subject] = max(known_report, report, key=_weight)

    def _add_built_once(self, finding: Finding, test: str) -> None:
        """Each process builds it again, in whichever test comes first there. So it counts once, and names no test."""
        unsigned = replace(finding, notes=(), traces=(), other_holders=())
        self._built_once[finding.fingerprint] = min(
            self._built_once.get(finding.fingerprint, unsigned),
            unsigned,
            key=lambda f: (-f.nbytes, -f.count, f.chain),
        )
        traced = replace(finding, tests=(test,))
        for trace in finding.traces:
            # Equal arguments are the same trace in another worker, unless they are objects, which all look alike.
            key = (trace.arguments, test if trace.has_objects else "")
            traces = self._traces.setdefault(finding.fingerprint, {})
            traces[key] = min(traces.get(key, traced), traced, key=lambda f: f.tests)

    def _retracing(self, fingerprint: str) -> Finding | None:
        traces = self._traces.get(fingerprint, {}).values()
        by_test = {finding.tests: finding for finding in traces}
        if len(by_test) < RETRACES_TO_NOTICE:
            return None
        hint = f"It was traced anew in {len(by_test)} tests, and keeps every trace. {_RETRACING_HINT}"
        shown = sorted({f.traces[0] for f in traces}, key=lambda trace: trace.arguments)[:_TRACES_SHOWN]
        notes = tuple(f"Traced for ({trace.arguments})" for trace in shown)
        return replace(combined(by_test.values())[0], hint=hint, notes=notes, traces=tuple(shown))

    def report(self, subject: str, fail_on: frozenset[str], checked: int) -> ReportData:
        """Call it once."""
        for report in self._fixtures.values():
            self.add_test(report)
        merged = self._merger.result(subject)
        once = [self._retracing(fingerprint) or finding for fingerprint, finding in self._built_once.items()]
        return replace(
            merged,
            findings=combined((*merged.findings, *once)),
            series=self._series(),
            fail_on=fail_on,
            checked=checked,
        )

    def _series(self) -> tuple[Series, ...]:
        tests, total, points = tuple(sorted(self._bytes)), 0, []
        for index, test in enumerate(tests, start=1):
            total += self._bytes[test]
            points.append((float(index), float(total)))
        return (Series("left alive", "bytes", "test", tuple(points), labels=tests),) if tests else ()


def _weight(report: ReportData) -> tuple[int, int]:
    findings = (*report.findings, *report.excused)
    return sum(finding.nbytes for finding in findings), sum(finding.count for finding in findings)
