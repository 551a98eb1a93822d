"""A report as HTML: one file that needs no network, or a fragment for a notebook."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from leakcheck.reports.model import Finding, ReportData, Series
from leakcheck.reports.render.account_text import MAX_ACCOUNTS, named_accounts, opening, unfinished
from leakcheck.reports.render.chart import chart
from leakcheck.reports.render.dot import findings_to_dot
from leakcheck.reports.render.graphviz import GraphvizError, draw_inline
from leakcheck.reports.render.numbers import (
    format_amount,
    format_count,
    format_duration,
    format_rate,
    format_true_size,
    shorten,
)
from leakcheck.reports.render.plot import plot
from leakcheck.reports.render.text import notes_of, ranked
from leakcheck.reports.render.tree import steps_of
from leakcheck.sizes import format_size

MAX_DRAWINGS = 50
_OPEN_FINDINGS = 3
_MAX_LINKS = 200

_MEANINGS = {
    "leak": "Something keeps objects that should be gone.",
    "growth": "Memory grew, and no Python object accounts for it.",
    "peak": "Memory went above the limit.",
    "cycle": "Only the garbage collector can free these. The chain is the cycle.",
    "library": "Held by a part of TensorFlow, Keras or another library that is known to grow.",
    "first-use": "Built once, on first use.",
    "state": "Process-wide state was left changed.",
    "live": "Alive, with no sign of growth.",
}


def render_page(report: ReportData, *, drawings: bool = True) -> str:
    """Return a whole HTML document."""
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    return (
        '<!DOCTYPE html>\n<html lang="en" class="leakcheck-page">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<link rel="icon" href="data:,">\n<title>leakcheck: {_text(report.subject, 200)}</title>\n'
        f"</head>\n<body>\n{render_fragment(report, drawings=drawings)}\n<script>{script}</script>\n</body>\n</html>\n"
    )


def render_fragment(report: ReportData, *, drawings: bool = True) -> str:
    """Return one element whose styles reach nothing outside it, with no script."""
    findings = ranked(report.findings)
    notes = list(report.notes)
    try:
        pictures = _drawings(findings) if drawings else {}
    except GraphvizError as error:
        pictures = {}
        notes.append(f"This page has no drawings. {error}.")
    series: dict[str, list[Series]] = {}
    listed = {finding.fingerprint for finding in (*findings, *report.excused)}
    for one in report.series:
        if one.points:
            series.setdefault(one.fingerprint if one.fingerprint in listed else "", []).append(one)
    largest = max((finding.size for finding in (*findings, *report.excused)), default=0)
    failures = set(report.failures)
    rows = [
        _finding(
            finding,
            largest,
            pictures.get(index, ""),
            series.get(finding.fingerprint, []) if finding.fingerprint else [],
            opened=index == 0 or (index < _OPEN_FINDINGS and finding in failures),
        )
        for index, finding in enumerate(findings)
    ]
    excused = [
        _finding(finding, largest, "", series.get(finding.fingerprint, []), opened=False)
        for finding in ranked(report.excused)
    ]
    unmeasured = [[entry.subject, entry.reason] for entry in report.unmeasured]
    parts = [
        f'<div class="leakcheck">\n<style>\n{_asset("page.css")}</style>',
        _header(report, notes),
        _accounts(report),
        _section("Growth", _plots(series.get("", []))),
        _section("Holders", _filters(findings) + "\n".join(rows) if rows else ""),
        _section("Not measured", _table(["Check", "Reason"], unmeasured)),
        _section("Devices", _devices(report)),
        _section("Accepted by ignore or a baseline", "\n".join(excused)),
        "</div>",
    ]
    return "\n".join(filter(None, parts))


def _drawings(findings: Sequence[Finding]) -> dict[int, str]:
    with_chain = [index for index, finding in enumerate(findings) if finding.chain][:MAX_DRAWINGS]
    pictures = draw_inline(findings_to_dot([findings[index] for index in with_chain]))
    return dict(zip(with_chain, pictures, strict=True))


def _anchor(finding: Finding) -> str:
    name = ascii((finding.kind, finding.fingerprint, finding.process, finding.excused_by))
    return f"finding-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def _accounts(report: ReportData) -> str:
    sections = []
    for name, account in named_accounts(report)[:MAX_ACCOUNTS]:
        # Of the findings with one fingerprint, the last wins: the most serious of this process.
        findings = [*report.excused, *reversed(ranked(report.findings))]
        findings.sort(key=lambda finding: finding.process == account.process)
        anchors = {finding.fingerprint: _anchor(finding) for finding in findings if finding.fingerprint}
        tests = _sized_tests(account.largest_tests)
        sections.append(
            f'<section>\n<p class="opening">{_text(opening(name, account))}</p>\n{chart(account, anchors)}'
            f"{'<h3>The tests that added most</h3>' * bool(tests)}{_list('tests', tests)}\n</section>"
        )
    return "\n".join(sections)


def _sized_tests(pairs: Iterable[tuple[str, int]]) -> list[str]:
    return [f"<b>{format_size(nbytes)}</b> <code>{_text(test)}</code>" for test, nbytes in pairs]


def _asset(name: str) -> str:
    return (files("leakcheck.reports.render") / name).read_text(encoding="utf-8")


def _text(text: str, limit: int = 2000) -> str:
    return escape(shorten(text, limit))


def _section(title: str, content: str) -> str:
    return f"<section>\n<h2>{title}</h2>\n{content}\n</section>" if content else ""


def _list(name: str, items: Iterable[str]) -> str:
    content = "".join(f"<li>{item}</li>" for item in items)
    return f'<ul class="{name}">{content}</ul>' if content else ""


def _verdict(report: ReportData) -> tuple[str, str]:
    """Return the mood and the words. Only a run with nothing left to worry about is good."""
    if failures := report.failures:
        parts = [format_count(len(failures), "failing finding"), format_true_size(failures)]
        return "bad", ", ".join(filter(None, parts))
    mood = "bad" if report.failed else "unsure"
    if unexplained := report.large_unexplained:
        return mood, f"{format_size(unexplained)} not explained"
    if report.unmeasured:
        return mood, "Not fully measured"
    if report.is_partial:
        return mood, "The run had not ended"
    if not report.checked:
        return mood, "Nothing was checked"
    if growing := [f for f in report.findings if f.kind in ("leak", "growth", "cycle", "library")]:
        are_library = all(finding.kind == "library" for finding in growing)
        return (
            mood,
            f"{format_count(len(growing), 'library finding' if are_library else 'finding')}, none failing",
        )
    return "good", "No failing findings"


def _run(report: ReportData) -> str:
    """Return the command, date and duration, as far as they are known."""
    facts = [f"<code>{_text(report.command)}</code>"] if report.command else []
    facts += [_text(report.started.replace("T", " ", 1), 60)] if report.started else []
    facts += [format_duration(report.seconds)] if report.seconds else []
    return f'<p class="run muted">{" &middot; ".join(facts)}</p>\n' if facts else ""


def _header(report: ReportData, notes: Sequence[str]) -> str:
    mood, verdict = _verdict(report)
    notes = [unfinished(report), *notes] if report.is_partial else notes
    counts = [f"{report.checked:,} checks"] if report.checked > 1 else []
    if report.unmeasured:
        counts.append(f"{len(report.unmeasured):,} not measured")
    return (
        f'<header>\n<p class="muted">leakcheck report</p>\n<h1>{_text(report.subject, 300)}</h1>\n'
        f'{_run(report)}<p><span class="verdict {mood}">{verdict}</span> '
        f'<span class="muted">{", ".join(counts)}</span></p>\n'
        f"{_list('notes', map(_text, notes))}\n</header>"
    )


def _filters(findings: Sequence[Finding]) -> str:
    """Return the controls, hidden until the script shows them."""
    if len(findings) < 2:
        return ""
    boxes = "".join(
        f'<label class="kind-{escape(kind)}"><input type="checkbox" value="{escape(kind)}" checked> '
        f'<span class="kind">{escape(kind)}</span> {count}</label>'
        for kind, count in Counter(finding.kind for finding in findings).items()
    )
    search = '<input type="search" placeholder="Filter by holder, test or file" aria-label="Filter holders">'
    return f'<div class="filters" hidden>{search}{boxes}<output class="muted"></output></div>\n'


def _finding(finding: Finding, largest: int, drawing: str, series: Sequence[Series], *, opened: bool) -> str:
    kind = escape(finding.kind)
    share = 100 * finding.size / largest if largest and not finding.has_unknown_size else 0
    rate = f'<span class="rate">+{escape(format_rate(finding.rate))}</span>' if finding.rate else ""
    process = f' <span class="process">in {_text(finding.process, 300)}</span>' if finding.process else ""
    summary = (
        f'<span class="kind">{kind}</span><span><code class="holder">{_text(finding.holder, 300)}</code>'
        f"{process}</span>"
        f'<span class="amount">{_text(format_amount(finding))}{rate}</span>'
        f'<span class="bar"><i style="width:{share:.1f}%"></i></span>'
    )
    devices = ", ".join(f"{format_size(nbytes)} on {device}" for device, nbytes in finding.devices)
    devices = "" if finding.has_unknown_size else devices
    facts = [
        f'<p class="muted">{_MEANINGS[finding.kind]} Fingerprint <code>{_text(finding.fingerprint)}</code>. '
        f"{_text(devices + '.') if devices else ''}</p>",
        _chain(finding),
        f'<p class="hint">{_text(finding.hint)}</p>' if finding.hint else "",
        _list("notes", map(_text, notes_of(finding))),
    ]
    if finding.sites:
        sites = (
            f"<code>{_text(site)}</code> {format_count(count, 'object')}" for site, count in finding.sites
        )
        facts.append(f"<h3>Made at</h3>{_list('sites', sites)}")
    sized = dict(finding.by_test)
    if names := {*finding.tests, *sized}:
        tests = _sized_tests(finding.by_test)
        tests += [f"<code>{_text(test)}</code>" for test in finding.tests if test not in sized]
        are_tests = all("::" in test for test in names)  # a merge also lists scripts and loops here
        heading = format_count(len(names), "test") if are_tests else "From"
        facts.append(f"<h3>{heading}</h3>{_list('tests', tests)}")
    figure = f'<figure class="drawing">{drawing}</figure>' if drawing else ""
    return (
        f'<details class="finding kind-{kind}" id="{_anchor(finding)}" data-kind="{kind}"{" open" * opened}>'
        f'<summary>{summary}</summary>\n<div class="body"><div class="facts">{"".join(facts)}</div>{figure}'
        f"{_plots(series)}</div></details>"
    )


def _chain(finding: Finding) -> str:
    rows = []
    for step in steps_of(finding, _MAX_LINKS):
        start = '<tr class="grows">' if step.mark else "<tr>"
        mark = f" <mark>&larr; {escape(step.mark)}</mark>" if step.mark else ""
        rows.append(
            f'{start}<td style="padding-left:{2 * min(step.depth, 8)}ch">{_text(step.edge, 300)}</td>'
            f"<td>{_text(step.target, 300)}{mark}</td></tr>"
        )
    return f'<div class="chain"><table>{"".join(rows)}</table></div>' if rows else ""


def _plots(all_series: Sequence[Series]) -> str:
    figures = "".join(
        f'<figure class="trend-{escape(series.trend)}"><figcaption>{_text(series.name, 200)} '
        f'<span class="trend">{escape(series.trend)}</span></figcaption>{plot(series)}</figure>'
        for series in all_series
    )
    return f'<div class="plots">{figures}</div>' if figures else ""


def _devices(report: ReportData) -> str:
    rows = [
        [usage.device, usage.reader]
        + [
            "" if nbytes is None else format_size(nbytes)
            for nbytes in (usage.growth, usage.peak, usage.limit)
        ]
        for usage in report.devices
    ]
    return _table(["Device", "Reader", "Growth", "Peak", "Limit"], rows)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f'<table class="plain"><tr>{head}</tr>{body}</table>' if rows else ""
