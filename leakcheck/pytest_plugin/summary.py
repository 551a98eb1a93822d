"""The closing summary of a session."""

from leakcheck.reports.baseline import Entry
from leakcheck.reports.model import Finding, ReportData
from leakcheck.reports.render.account_text import render_accounts
from leakcheck.reports.render.numbers import MAX_SENTENCE, format_count, shorten
from leakcheck.reports.render.text import MAX_FINDINGS, render_findings, render_unmeasured

_HOST_ADVICE = "Add --leakcheck-host to find who has what is not explained."


def memory_summary(whole: ReportData, judged: ReportData, *, checks_host: bool, color: bool) -> str:
    """Return the accounts, and what `whole` has beyond the `judged` findings. It all depends on the tests' order."""
    blocks = render_accounts(whole)
    known = {(finding.kind, finding.fingerprint) for finding in judged.findings}
    if late := tuple(f for f in whole.findings if (f.kind, f.fingerprint) not in known):
        blocks += ["These grew over the suite. They fail no test:", *render_findings(late, color=color)]
    blocks += [shorten(note, MAX_SENTENCE) for note in whole.notes if note not in judged.notes]
    if not checks_host and any(account.is_largely_unexplained for account in whole.accounts):
        blocks.append(_HOST_ADVICE)
    return "\n\n".join(blocks)


def summary_of(report: ReportData, *, not_judged: int, stale: list[Entry], verbose: bool, color: bool) -> str:
    def of_kind(*kinds: str) -> tuple[Finding, ...]:
        return tuple(finding for finding in report.findings if finding.kind in kinds)

    leaks, library = of_kind("leak", "growth", "peak", "cycle"), of_kind("library")
    repeated = tuple(finding for finding in of_kind("first-use") if finding.tests)
    once = tuple(finding for finding in of_kind("first-use") if not finding.tests)

    counts = [
        format_count(len(of_kind("leak", "growth")), "leak"),
        format_count(len(library), "library finding"),
    ]
    counts += [format_count(len(of_kind("cycle")), "cycle")] * bool(of_kind("cycle"))
    counts += [f"{format_count(len(peak.tests), 'test')} over a peak limit" for peak in of_kind("peak")]
    unmeasured = {entry.subject for entry in report.unmeasured} - {report.subject}
    counts.append(f"{format_count(len(unmeasured), 'test')} not measured")
    counts += [f"{len(report.excused):,} accepted"] * bool(report.excused)
    counts += [f"{len(once):,} built once{'' if verbose else ' (-v lists them)'}"] * bool(once)
    blocks = [f"Checked {format_count(report.checked, 'test')}: {', '.join(counts)}."]
    if not_judged:
        blocks[0] += f"\nNot judged, since they failed or were skipped: {format_count(not_judged, 'test')}."
    elif not report.checked:
        blocks[0] += "\nAdd --leakcheck to check every test."

    blocks += render_findings(leaks, color=color)
    for title, findings in (
        ("Held by libraries:", library),
        ("Built again in test after test:", repeated),
        ("Left changed for later tests:", of_kind("state")),
        ("Built once:", once if verbose else ()),
    ):
        blocks += [title, *render_findings(findings, color=color)] if findings else []
    blocks += render_unmeasured(report)
    if stale:
        rows = [f"  {entry.fingerprint} {shorten(entry.holder, 200)}" for entry in stale[:MAX_FINDINGS]]
        rows += [f"  and {len(stale) - MAX_FINDINGS:,} more"] * (len(stale) > MAX_FINDINGS)
        blocks.append("\n".join(["Stale baseline entries (--leakcheck-update-baseline drops them):", *rows]))
    return "\n\n".join(blocks)
