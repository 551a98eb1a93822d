"""Makes one report of those of the main process and its children."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from leakcheck.cli.running.children import Child
from leakcheck.cli.running.mailbox import Record
from leakcheck.reports.merge import combined
from leakcheck.reports.model import (
    Account,
    Chain,
    Finding,
    Rate,
    ReportData,
    Share,
    Unmeasured,
    fingerprint_of,
)
from leakcheck.reports.render.numbers import format_count, format_names
from leakcheck.reports.render.text import ranked
from leakcheck.sizes import format_size

_MUCH = 64 * 2**20  # TensorFlow's first ops take up to half of this
_SHORT_SECONDS = 2.0  # a process that was busy for longer has had the time to be judged
_MAX_ACCOUNTS = 16  # a pool that replaces its workers can have thousands, and the largest tell the story
_MAX_NAMED = 8
_SPAWNED_MAIN = "__mp_main__"


def is_minor(record: Record) -> bool:
    """Whether a process did too little to hide a leak."""
    return record.gained < _MUCH and (record.busy_seconds < _SHORT_SECONDS or not record.uses_tensorflow)


def together(main: Record, workers: Sequence[Record], others: Sequence[Child]) -> ReportData:
    """`others` are the children that were not followed."""
    report = _with_workers(main, workers) if workers else main.report
    return _with_others(report, others) if others else report


def _with_workers(main: Record, workers: Sequence[Record]) -> ReportData:
    records = sorted(map(_as_main, workers), key=lambda record: (record.name, record.order))
    everyone = [main, *records]
    is_measured = any(r.uses_tensorflow and not (is_minor(r) and r.report.unmeasured) for r in everyone)
    named = list(zip(_numbered([record.name for record in records]), records, strict=True))
    unmeasured = list(
        _gaps(main, is_measured) if any(r.uses_tensorflow for r in everyone) else main.report.unmeasured
    )
    for name, record in named:
        unmeasured += [Unmeasured(name, gap.reason) for gap in _gaps(record, is_measured)]
    shown = [(name, r) for name, r in named if not is_minor(r) or _worth_showing(r) or _was_judged(r)]
    shown = sorted(shown, key=lambda pair: (not pair[1].report.failures, -pair[1].gained))[:_MAX_ACCOUNTS]
    shown.sort(key=lambda pair: (pair[1].name, pair[1].order))
    counts = Counter(record.name for record in records)
    listed = format_names([name + f" ({count})" * (count > 1) for name, count in counts.items()], _MAX_NAMED)
    notes = [f"Followed {format_count(len(records), 'worker')}: {listed}."]
    notes += [f"In {name}: {note}" for name, record in shown for note in record.report.notes]
    notes += [
        f"{name} gained {format_size(record.gained)}, and never imported TensorFlow."
        for name, record in [(main.report.subject, main), *shown]
        if not (record.uses_tensorflow or is_minor(record) or record.report.findings)
    ]
    report = main.report
    findings = _by_name((name, r.name, finding) for name, r in named for finding in _worth_showing(r))
    excused = _by_name((name, r.name, finding) for name, r in named for finding in r.report.excused)
    series = [replace(one, name=f"{one.name} in {name}") for name, r in shown for one in r.report.series]
    accounts = [replace(one, process=name) for name, r in shown for one in r.report.accounts]
    return replace(
        report,
        findings=tuple(ranked((*report.findings, *findings))),
        excused=(*report.excused, *excused),
        unmeasured=tuple(unmeasured),
        series=(*report.series, *series),
        accounts=(*report.accounts, *accounts),
        checked=max(record.report.checked for record in everyone),
        notes=(*report.notes, *notes),
    )


def _was_judged(record: Record) -> bool:
    return record.uses_tensorflow and not record.report.unmeasured


def _gaps(record: Record, is_run_measured: bool) -> tuple[Unmeasured, ...]:
    """A launcher or a helper is no gap in a run whose work was measured."""
    if not record.uses_tensorflow:
        is_growing = any(account.rate and account.unexplained >= _MUCH for account in record.report.accounts)
        return record.report.unmeasured if is_growing else ()
    return () if is_run_measured and is_minor(record) else record.report.unmeasured


def _worth_showing(record: Record) -> list[Finding]:
    """What merely is alive in a fork is mostly a copy of its parent's. A note tells of growth."""
    return [f for f in record.report.findings if f.kind != "live" or f.notes or not record.is_fork]


def _numbered(names: Sequence[str]) -> list[str]:
    totals, seen = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} {seen[name]}" if totals[name] > 1 else name)
    return numbered


def _by_name(entries: Iterable[tuple[str, str, Finding]]) -> list[Finding]:
    """Workers that run the same code have one finding, since chance decides which of them gets which task."""
    groups: dict[tuple[str, str, str], list[tuple[str, Finding]]] = {}
    for worker, name, finding in entries:
        groups.setdefault((name, finding.kind, finding.fingerprint), []).append((worker, finding))
    return [replace(_summed(members), process=name) for (name, _, _), members in groups.items()]


def _summed(members: Sequence[tuple[str, Finding]]) -> Finding:
    findings = [finding for _, finding in members]
    if len(findings) == 1:
        return findings[0]
    (total,) = combined(findings)
    sizes = [finding.retained for finding in findings if finding.retained is not None]
    rates = [finding.rate for finding in findings if finding.rate]
    rate = Rate(rates[0].per, sum(r.count for r in rates), sum(r.nbytes for r in rates)) if rates else None
    parts = format_names(
        [f"{worker} has {format_size(finding.size)}" for worker, finding in members], _MAX_NAMED
    )
    notes = (f"This is the sum over {len(members):,} workers: {parts}.", *total.notes)
    objects = sum((Counter(dict(finding.objects)) for finding in findings), Counter[str]())
    total = replace(
        total, count=sum(finding.count for finding in findings), objects=tuple(objects.most_common())
    )
    return replace(total, retained=sum(sizes) if sizes else None, rate=rate, notes=notes)


def _as_main(record: Record) -> Record:
    """A spawned worker has another name for the script. Holders must not depend on the start method."""
    report, renamed = record.report, {}

    def text(words: str) -> str:
        return words.replace(_SPAWNED_MAIN, "__main__")

    def chain(links: Chain) -> Chain:
        return Chain(link._replace(edge=text(link.edge)) for link in links)

    def finding(old: Finding) -> Finding:
        if _SPAWNED_MAIN in old.holder:
            renamed[old.fingerprint] = fingerprint_of(text(old.holder))
        return replace(
            old,
            holder=text(old.holder),
            fingerprint=renamed.get(old.fingerprint, old.fingerprint),
            chain=chain(old.chain),
            branches=tuple(map(chain, old.branches)),
            hint=text(old.hint),
            notes=tuple(map(text, old.notes)),
        )

    def share(old: Share) -> Share:
        return replace(old, name=text(old.name), fingerprint=renamed.get(old.fingerprint, old.fingerprint))

    findings, excused = tuple(map(finding, report.findings)), tuple(map(finding, report.excused))
    series = tuple(
        replace(one, name=text(one.name), fingerprint=renamed.get(one.fingerprint, one.fingerprint))
        for one in report.series
    )
    accounts = tuple(replace(one, shares=tuple(map(share, one.shares))) for one in report.accounts)
    gaps = tuple(replace(gap, reason=text(gap.reason)) for gap in report.unmeasured)
    return record._replace(
        report=replace(
            report, findings=findings, excused=excused, series=series, accounts=accounts, unmeasured=gaps
        )
    )


def _with_others(report: ReportData, others: Sequence[Child]) -> ReportData:
    largest = sorted(others, key=lambda child: -child.peak)[:_MAX_NAMED]
    largest.sort(key=lambda child: (child.name, child.first_seen))
    notes, gaps, accounts = [], [], []
    for name, child in zip(_numbered([child.name for child in largest]), largest, strict=True):
        # The last reading may fall in the child's exit, so the peak stands for its end.
        gained = child.peak - child.start
        levels = f"from {format_size(child.start)} to {format_size(child.peak)}"
        if gained < _MUCH:
            notes.append(
                f"The child process {name} was not followed. It had up to {format_size(child.peak)}."
            )
            continue
        reason = f"The child process {name} was not followed, and its memory grew {levels}."
        gaps.append(
            Unmeasured(name, f"{reason} Only the same Python, started with its environment, is followed.")
        )
        shares = (Share("not explained", "unexplained", gained),)
        accounts.append(Account(child.start, child.peak, child.peak, "second", name, child.seconds, shares))
    if more := len(others) - len(largest):
        notes.append(f"Smaller child processes that were not followed: {more:,}.")
    return replace(
        report,
        notes=(*report.notes, *notes),
        unmeasured=(*report.unmeasured, *gaps),
        accounts=(*report.accounts, *accounts),
    )
