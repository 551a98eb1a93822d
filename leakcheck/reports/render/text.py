"""Reports as text: the failure message, and the body of every summary."""

from collections import Counter

from leakcheck.reports.model import KINDS, DeviceUsage, Finding, ReportData
from leakcheck.reports.render.numbers import format_amount, format_count, format_rate, shorten
from leakcheck.sizes import format_size

MAX_FINDINGS = 20
_MAX_LISTED = 5
_MAX_NAME, _MAX_SENTENCE = 200, 1000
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
    return sorted(findings, key=lambda f: (max(KINDS.index(f.kind), 1), -f.size, -f.count, f.holder, f.kind))


def _listing(names: list[str]) -> str:
    shown = ", ".join(shorten(name, _MAX_NAME) for name in names[:_MAX_LISTED])
    return shown + (f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else "")


def _and(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def _bytes_by_device(findings: list[Finding]) -> list[str]:
    totals = Counter[str]()
    for finding in findings:
        for device, nbytes in finding.devices:
            totals[device] += nbytes
    return [f"{format_size(nbytes)} on {shorten(device, 60)}" for device, nbytes in sorted(totals.items())]


def _alive(findings: list[Finding]) -> str:
    objects = Counter[str]()
    for finding in findings:
        for noun, count in finding.objects or (("object", finding.count),):
            objects[noun] += count
    amounts = _and([format_count(count, shorten(noun, 60)) for noun, count in objects.items()])
    sizes = ", ".join(_bytes_by_device(findings))
    return f"{amounts} alive" + (f" ({sizes})" if sizes else "")


def headline(report: ReportData) -> str:
    """Return the verdict in one line."""
    failures = ranked(report.failures)
    shown = failures or [f for f in report.findings if f.kind in ("leak", "growth", "library", "live")]
    parts = []
    if alive := [f for f in shown if f.kind not in ("growth", "peak", "state")]:
        parts.append(f"{'has' if report.is_census else 'left'} {_alive(alive)}")
    if sizes := _bytes_by_device([f for f in shown if f.kind == "growth"]):
        parts.append(f"grew device memory by {_and(sizes)}")
    for finding in [f for f in shown if f.kind == "growth" and not f.devices][:_MAX_LISTED]:
        parts.append(f"grew {shorten(finding.holder, _MAX_NAME)} by {format_size(finding.nbytes)}")
    over = [d for d in report.devices if d.peak is not None and d.limit is not None and d.peak > d.limit]
    if any(f.kind == "peak" for f in shown):
        peaks = [f"{format_size(d.peak or 0)} on {shorten(d.device, 60)}" for d in over]
        limit = f" of {format_size(over[0].limit or 0)}" if over else ""
        parts.append(f"exceeded its peak limit{limit}" + (f" with {_and(peaks)}" if peaks else ""))
    if changed := [f.holder for f in shown if f.kind == "state"]:
        parts.append(f"left {_listing(changed)} changed")
    if not parts:
        clean = "left no leak" if report.checked else "was not checked"
        clean = "has no tensor, variable or graph alive" if report.is_census else clean
        parts.append("was not fully measured" if report.unmeasured else clean)
    return f"{shorten(report.subject, _MAX_NAME)} {' and '.join(parts)}"


def _acceptance(finding: Finding) -> str:
    """Return the option that excuses a finding, by name where the name can be typed."""
    holder = finding.holder
    typeable = holder.isprintable() and len(holder) <= 100 and not set(holder) & set('"\\')
    return (
        f'ignore="{holder}*"'
        if typeable and finding.chain.line.startswith(holder)
        else f'ignore="{finding.fingerprint}"'
    )


def render_finding(finding: Finding, *, color: bool = False) -> str:
    title = f"{finding.kind} {shorten(finding.fingerprint, 60)}"
    if color:
        title = f"\x1b[1;{_COLORS[finding.kind]}m{title}\x1b[0m"
    amount = shorten(format_amount(finding), _MAX_NAME)
    lines = str(finding.chain).splitlines() if finding.chain else [shorten(finding.holder, _MAX_NAME)]
    if finding.rate:
        lines.append(f"Grows by {format_rate(finding.rate)}.")
    if finding.sites:
        lines.append(f"Made at {_listing([site + f' ({n})' * (n > 1) for site, n in finding.sites])}.")
    lines += [shorten(note, _MAX_SENTENCE) for note in finding.notes[: 2 * _MAX_LISTED]]
    advice = [shorten(finding.hint, _MAX_SENTENCE)] if finding.hint else []
    if finding.kind in ("leak", "growth"):
        advice.append(f"To accept this: {_acceptance(finding)}")
    if advice:
        lines.append(" ".join(advice))
    if finding.tests:
        lines.append(f"From {_listing(list(finding.tests))}")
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
        f"not measured: {shorten(reason, _MAX_SENTENCE)}"
        + (f"\n  From {_listing(names)}" * (names != [report.subject]))
        for reason, names in list(subjects.items())[:MAX_FINDINGS]
    ]


def render_report(report: ReportData, *, color: bool = False) -> str:
    """Return the whole report as text of bounded length, with users' text escaped."""
    blocks = [headline(report), *render_findings(report.findings, color=color), *render_unmeasured(report)]
    footer = [_render_usage(usage) for usage in report.devices[:MAX_FINDINGS]]
    if report.excused:
        footer.append(f"Accepted: {_listing([finding.holder for finding in ranked(report.excused)])}")
    footer += [shorten(note, _MAX_SENTENCE) for note in report.notes[:MAX_FINDINGS]]
    return "\n\n".join([*blocks, "\n".join(footer)] if footer else blocks)
