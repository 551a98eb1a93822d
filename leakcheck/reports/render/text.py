"""Reports as text: the failure message, and the body of every summary."""

from collections import Counter

from leakcheck.reports.model import KINDS, DeviceUsage, Finding, ReportData, also_held_by, printable
from leakcheck.reports.render.account_text import render_accounts
from leakcheck.reports.render.numbers import (
    MAX_LISTED,
    MAX_NAME,
    MAX_SENTENCE,
    format_amount,
    format_count,
    format_names,
    format_period,
    format_rate,
    format_true_size,
    shorten,
    tells_more,
)
from leakcheck.reports.render.tree import steps_of
from leakcheck.sizes import format_size

MAX_FINDINGS = 20
_MAX_LINKS = 200
_MAX_INDENT, _EDGE_WIDTHS = 12, (25, 60)
_MORE_THAN_TENSORS = 1.1  # the headline gives a second size only where it differs by this factor
_COLORS = {
    "leak": 31,
    "growth": 31,
    "peak": 31,
    "cycle": 31,
    "library": 33,
    "state": 33,
    "first-use": 36,
    "live": 36,
}


def ranked(findings: tuple[Finding, ...]) -> list[Finding]:
    """Return the findings by kind, and within a kind the largest first. Leaks and growth count as one kind."""
    return sorted(
        findings, key=lambda f: (max(KINDS.index(f.kind), 1), -f.size, -f.count, f.holder, f.kind, f.process)
    )


def _and(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def _bytes_by_device(findings: list[Finding]) -> list[str]:
    totals = Counter[str]()
    for finding in findings:
        for device, nbytes in finding.devices:
            totals[device] += nbytes
    return [f"{format_size(nbytes)} on {shorten(device, 60)}" for device, nbytes in sorted(totals.items())]


def _objects(findings: list[Finding]) -> str:
    objects = Counter[str]()
    for finding in findings:
        for noun, count in finding.objects or (("object", finding.count),):
            objects[noun] += count
    counts = [format_count(count, shorten(noun, 60)) for noun, count in objects.items() if count]
    return _and(counts) if counts else "memory"


def _sizes(findings: list[Finding]) -> str:
    """Return the bytes on each device, and the true size where that is more, in brackets."""
    sizes = _bytes_by_device([finding for finding in findings if not finding.has_unknown_size])
    on_devices = sum(finding.nbytes for finding in findings if finding.devices)
    is_more = sum(finding.size for finding in findings) > _MORE_THAN_TENSORS * on_devices
    if any(f.has_unknown_size or (is_more and tells_more(f)) for f in findings):
        sizes.append(format_true_size(findings))
    elif on_host := [f for f in findings if f.is_of_host and f.rate]:
        sizes.append(_gain(on_host[0]) if len(on_host) == 1 else format_true_size(on_host))
    return f" ({', '.join(sizes)})" if sizes else ""


def _gain(finding: Finding) -> str:
    """In a check, a finding of host memory has the bytes of one call."""
    if finding.rate and finding.rate.per == "call" and abs(finding.rate.nbytes - finding.nbytes) <= 1:
        return f"{format_size(finding.nbytes)} {format_period(finding.rate)}"
    return format_size(finding.nbytes)


def _is_growth(finding: Finding) -> bool:
    """Whether it has bytes and no objects, as a native cause of any kind has."""
    is_cause = finding.is_of_host and not (finding.objects or finding.chain)
    return finding.kind == "growth" or (is_cause and finding.kind in ("library", "live"))


def _nothing_found(report: ReportData) -> str:
    if report.unmeasured:
        return "was not fully measured"
    if report.is_census:
        return "has no tensor, variable or graph alive"
    if unexplained := report.large_unexplained:
        return f"gained {format_size(unexplained)} that no finding explains"
    if report.is_partial:
        return "had no finding so far"
    return "left no leak" if report.checked else "was not checked"


def headline(report: ReportData) -> str:
    """Return the verdict in one line."""
    failures = ranked(report.failures)
    shown = failures or [f for f in report.findings if f.kind not in ("peak", "first-use", "state")]
    grown = [f for f in shown if _is_growth(f)]
    parts = []
    if alive := [f for f in shown if f.kind not in ("peak", "state", "cycle") and not _is_growth(f)]:
        parts.append(f"{'has' if report.is_census else 'left'} {_objects(alive)} alive{_sizes(alive)}")
    if cycles := [f for f in shown if f.kind == "cycle"]:
        where = "a reference cycle" if len(cycles) == 1 else "reference cycles"
        parts.append(f"left {_objects(cycles)} in {where}{_sizes(cycles)}")
    if sizes := _bytes_by_device(grown):
        parts.append(f"grew device memory by {_and(sizes)}")
    if causes := [f"{shorten(f.holder, MAX_NAME)} by {_gain(f)}" for f in grown if not f.devices]:
        parts.append(f"grew {_and(causes[:MAX_LISTED])}")
    over = [d for d in report.devices if d.peak is not None and d.limit is not None and d.peak > d.limit]
    if any(f.kind == "peak" for f in shown):
        peaks = [f"{format_size(d.peak or 0)} on {shorten(d.device, 60)}" for d in over]
        limit = f" of {format_size(over[0].limit or 0)}" if over else ""
        parts.append(f"exceeded its peak limit{limit}" + (f" with {_and(peaks)}" if peaks else ""))
    if changed := [f.holder for f in shown if f.kind == "state"]:
        parts.append(f"left {format_names(changed)} changed")
    if not parts:
        parts.append(_nothing_found(report))
    return f"{shorten(report.subject, MAX_NAME)} {' and '.join(parts)}"


def _acceptance(finding: Finding) -> str:
    """Return the option that excuses a finding, by name where the name can be typed."""
    holder = finding.holder
    typeable = holder.isprintable() and len(holder) <= 100 and not set(holder) & set('"\\')
    return (
        f'ignore="{holder}*"'
        if typeable and finding.chain.line.startswith(holder)
        else f'ignore="{finding.fingerprint}"'
    )


def _tree(finding: Finding) -> list[str]:
    steps = steps_of(finding, _MAX_LINKS)
    edges = ["  " * min(step.depth, _MAX_INDENT) + printable(step.edge) for step in steps]
    width = min(max([_EDGE_WIDTHS[0], *map(len, edges)]), _EDGE_WIDTHS[1])
    return [
        f"{edge:<{width}}  {printable(step.target)}".rstrip() + (f"  <- {step.mark}" if step.mark else "")
        for edge, step in zip(edges, steps, strict=True)
    ]


def notes_of(finding: Finding) -> list[str]:
    """Return the notes, and one for each other holder that they do not name."""
    unnamed = (other for other in finding.other_holders if not any(other in note for note in finding.notes))
    return [*finding.notes, *map(also_held_by, unnamed)]


def _sources(finding: Finding) -> str:
    sized = dict(finding.by_test)
    names = [f"{shorten(test, MAX_NAME - 20)} ({format_size(nbytes)})" for test, nbytes in sized.items()]
    return format_names([*names, *(test for test in finding.tests if test not in sized)])


def render_finding(finding: Finding, *, color: bool = False) -> str:
    title = f"{finding.kind} {shorten(finding.fingerprint, 60)}"
    if color:
        title = f"\x1b[1;{_COLORS[finding.kind]}m{title}\x1b[0m"
    title += f" in {shorten(finding.process, MAX_NAME)}" if finding.process else ""
    amount = shorten(format_amount(finding), MAX_NAME)
    lines = _tree(finding) or [shorten(finding.holder, MAX_NAME)]
    if finding.rate:
        lines.append(f"Grows by {format_rate(finding.rate)}.")
    if finding.sites:
        lines.append(f"Made at {format_names([site + f' ({n})' * (n > 1) for site, n in finding.sites])}.")
    lines += [shorten(note, MAX_SENTENCE) for note in notes_of(finding)[: 2 * MAX_LISTED]]
    advice = [shorten(finding.hint, MAX_SENTENCE)] if finding.hint else []
    if finding.kind in ("leak", "growth", "cycle"):
        advice.append(f"To accept this: {_acceptance(finding)}")
    if advice:
        lines.append(" ".join(advice))
    if sources := _sources(finding):
        lines.append(f"From {sources}")
    return "\n  ".join([f"{title}: {amount}" if amount else title, *lines])


def _render_usage(usage: DeviceUsage) -> str:
    if usage.peak is None:
        measured = f"{'+' * (usage.growth >= 0)}{format_size(usage.growth)}"
    else:
        measured = f"peak {format_size(usage.peak)}"
        measured += "" if usage.limit is None else f", limit {format_size(usage.limit)}"
    return f"{shorten(usage.device, 60)}: {measured} ({shorten(usage.reader, 60)} reader)"


def render_findings(findings: tuple[Finding, ...], *, color: bool = False) -> list[str]:
    """Return a block for each of the most serious findings, and a last one that counts the rest."""
    blocks = [render_finding(finding, color=color) for finding in ranked(findings)[:MAX_FINDINGS]]
    if len(findings) > MAX_FINDINGS:
        blocks.append(
            f"... and {format_count(len(findings) - MAX_FINDINGS, 'more finding')}, all in the report's data"
        )
    return blocks


def render_unmeasured(report: ReportData) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for entry in report.unmeasured:
        subjects.setdefault(entry.reason, []).append(entry.subject)
    return [
        f"not measured: {shorten(reason, MAX_SENTENCE)}"
        + (f"\n  From {format_names(names)}" * (names != [report.subject]))
        for reason, names in list(subjects.items())[:MAX_FINDINGS]
    ]


def render_report(report: ReportData, *, color: bool = False) -> str:
    """Return the whole report as text of bounded length, with users' text escaped."""
    blocks = [*render_accounts(report), headline(report)]
    blocks += [*render_findings(report.findings, color=color), *render_unmeasured(report)]
    footer = [_render_usage(usage) for usage in report.devices[:MAX_FINDINGS]]
    if report.excused:
        footer.append(f"Accepted: {format_names([finding.holder for finding in ranked(report.excused)])}")
    footer += [shorten(note, MAX_SENTENCE) for note in report.notes[:MAX_FINDINGS]]
    return "\n\n".join([*blocks, "\n".join(footer)] if footer else blocks)
