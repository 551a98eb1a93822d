"""Sums the findings of a session so that the result depends on neither the tests' order nor their workers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from leakcheck.engine.host.suite.levels import ANONYMOUS, with_findings
from leakcheck.reports.merge import Merger, combined, merge
from leakcheck.reports.model import Chain, Finding, Link, ReportData, Series, also_held_by
from leakcheck.tf import hints

RETRACES_TO_NOTICE = 3
"""Two tests may well trace a function once each, for training and for inference."""
_TRUE_SIZE_FROM = 2**20  # from here, the few KiB that the order decides are under a percent
_TRACES_SHOWN = 4  # enough to see which argument varies
_ORDINAL = re.compile(r"(?<=\[)[0-9]+(?=\])|(?<=-)[0-9]+|(?<=pyfunc_)[0-9]+")
_THREAD = re.compile(r"(?<=-)[0-9]+")


def _timeless_chain(chain: Chain) -> Chain:
    return Chain(Link(_ORDINAL.sub("n", edge), _THREAD.sub("n", target)) for edge, target in chain)


def _timeless(finding: Finding) -> Finding:
    """An index or counter says how many tests ran before in that process."""
    timeless_others = tuple(_ORDINAL.sub("n", other) for other in finding.other_holders)
    renamed = dict(
        zip(map(also_held_by, finding.other_holders), map(also_held_by, timeless_others), strict=True)
    )
    notes = (renamed.get(note, note) for note in finding.notes)
    return replace(
        finding,
        chain=_timeless_chain(finding.chain),
        branches=tuple(map(_timeless_chain, finding.branches)),
        length=finding.length
        if finding.kind in ("leak", "live")
        else None,  # a library's has older items too
        notes=tuple(notes),
        other_holders=timeless_others,
    )


def _without_wrappers(finding: Finding) -> Finding:
    """Leave out a small `retained`, which would make the sum depend on the order and the workers.

    Each worker has a container of its own, and a function's first trace keeps a little more than the later ones.
    """
    if (
        finding.retained is None
        or finding.is_of_host
        or max(finding.retained, finding.nbytes) >= _TRUE_SIZE_FROM
    ):
        return finding
    return replace(finding, retained=None, is_estimate=False)


class SessionTotals:
    """Adds the reports of tests and fixtures up to one for the session."""

    def __init__(self) -> None:
        self._merger = Merger()
        self._by_process = defaultdict[str, Merger](Merger)
        self._fixtures: dict[str, ReportData] = {}
        self._built_once: dict[str, Finding] = {}
        self._traces: dict[str, dict[tuple[str, str], Finding]] = {}
        self._bytes = Counter[str]()

    def add_test(self, report: ReportData, process: str = "") -> None:
        self._by_process[process].add(report)
        self._add(report, process)

    def _add(self, report: ReportData, process: str) -> None:
        kept = []
        for finding in map(_timeless, report.findings):
            if finding.kind == "first-use" and finding.kind not in report.fail_on:
                self._add_built_once(finding, report.subject)
            else:
                kept.append(finding)
        if nbytes := sum(finding.nbytes for finding in kept if finding.kind != "peak"):
            self._bytes[report.subject] += nbytes
        excused = tuple(map(_timeless, report.excused))
        self._merger.add(replace(report, findings=tuple(kept), excused=excused), process)

    def add_fixture(self, report: ReportData, process: str = "") -> None:
        """Every worker sets a fixture up anew, and so does a random order. It counts once."""
        self._by_process[process].add(report)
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
        hint = f"It was traced anew in {len(by_test)} tests, and keeps every trace. {hints.RETRACING}"
        shown = sorted({f.traces[0] for f in traces}, key=lambda trace: trace.arguments)[:_TRACES_SHOWN]
        notes = tuple(trace.note for trace in shown)
        return replace(combined(by_test.values())[0], hint=hint, notes=notes, traces=tuple(shown))

    def report(self, subject: str, fail_on: frozenset[str], checked: int) -> ReportData:
        """Return the sum so far."""
        totals = self._copy() if self._fixtures else self
        for report in self._fixtures.values():
            totals._add(report, "")
        return totals._sum(subject, fail_on, checked)

    def _copy(self) -> "SessionTotals":
        totals = SessionTotals()
        totals._merger, totals._bytes = self._merger.copy(), self._bytes.copy()
        totals._built_once = self._built_once.copy()
        totals._traces = {fingerprint: traces.copy() for fingerprint, traces in self._traces.items()}
        return totals

    def with_accounts(self, report: ReportData, by_process: Mapping[str, ReportData]) -> ReportData:
        """Add each process's account, and the holders and causes that only the end of the suite showed."""
        accounts = []
        for process, part in sorted(by_process.items()):
            found = self._by_process[process].result("")
            accounts += [
                with_findings(account, (*found.findings, *found.excused)) for account in part.accounts
            ]
        ends = merge(by_process.values(), "")
        by_test = {
            name: f.by_test for f in (*ends.findings, *ends.excused) for name in (f.fingerprint, *f.aliases)
        }
        judged = {f.fingerprint for f in (*report.findings, *report.excused) if f.kind != "first-use"}
        shared = {share.name for account in accounts for share in account.shares}
        judged.update(
            f.fingerprint for f in ends.findings if f.holder in ANONYMOUS and f.holder not in shared
        )

        def joined(own: tuple[Finding, ...], late: tuple[Finding, ...]) -> tuple[Finding, ...]:
            news = [_timeless(f) for f in late if judged.isdisjoint((f.fingerprint, *f.aliases))]
            known = (replace(f, by_test=by_test.get(f.fingerprint, ())) for f in own)
            return combined((*known, *(replace(f, tests=()) for f in news)))

        return replace(
            report,
            findings=joined(report.findings, ends.findings),
            excused=joined(report.excused, ends.excused),
            accounts=tuple(accounts),
            notes=(*report.notes, *ends.notes),
            is_partial=ends.is_partial,
            running=ends.running,
        )

    def _sum(self, subject: str, fail_on: frozenset[str], checked: int) -> ReportData:
        merged = self._merger.result(subject)
        once = [self._retracing(fingerprint) or finding for fingerprint, finding in self._built_once.items()]
        return replace(
            merged,
            findings=combined(map(_without_wrappers, (*merged.findings, *once))),
            excused=combined(map(_without_wrappers, merged.excused)),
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
