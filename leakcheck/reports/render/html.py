"""A report as HTML: one file that needs no network, or a fragment for a notebook."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from leakcheck.reports.model import Finding, ReportData, Series
from leakcheck.reports.render.dot import findings_to_dot
from leakcheck.reports.render.graphviz import GraphvizError, draw_inline
from leakcheck.reports.render.numbers import format_amount, format_count, format_rate, shorten
from leakcheck.reports.render.plot import plot
from leakcheck.reports.render.text import ranked
from leakcheck.sizes import format_size

MAX_DRAWINGS = 50
_OPEN_FINDINGS = 3
_MAX_LINKS = 200

_MEANINGS = {
    "leak": "Something keeps objects that should be gone.",
    "growth": "Memory grew, and no Python object accounts for it.",
    "peak": "Memory went above the limit.",
    "library": "Held by a part of TensorFlow, Keras or another library that is known to grow.",
    "first-use": "Built once, on first use.",
    "state": "Process-wide state was left changed.",
    "live": "Alive, with no sign of growth.",
}


def render_page(report: ReportData) -> str:
    """Return a whole HTML document."""
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    return (
        '<!DOCTYPE html>\n<html lang="en" class="leakcheck-page">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<link rel="icon" href="data:,">\n<title>leakcheck: {_text(report.subject, 200)}</title>\n'
        f"</head>\n<body>\n{render_fragment(report)}\n<script>{script}</script>\n</body>\n</html>\n"
    )


def render_fragment(report: ReportData) -> str:
    """Return one element whose styles reach nothing outside it, with no script."""
    findings = ranked(report.findings)
    with_chain = [index for index, finding in enumerate(findings) if finding.chain][:MAX_DRAWINGS]
    notes = list(report.notes)
    try:
        pictures = draw_inline(findings_to_dot([findings[index] for index in with_chain]))
        drawings = dict(zip(with_chain, pictures, strict=True))
    except GraphvizError as error:
        drawings = {}
        notes.append(f"This page has no drawings. {error}.")
    series: dict[str, list[Series]] = {}
    listed = {finding.fingerprint for finding in (*findings, *report.excused)}
    for one in report.series:
        if one.points:
            series.setdefault(one.fingerprint if one.fingerprint in listed else "", []).append(one)
    largest = max((finding.nbytes for finding in (*findings, *report.excused)), default=0)
    failures = set(report.failures)
    rows = [
        _finding(
            finding,
            largest,
            drawings.get(index, ""),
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
        _section("Growth", _plots(series.get("", []))),
        _section("Holders", _filters(findings) + "\n".join(rows) if rows else ""),
        _section("Not measured", _table(["Check", "Reason"], unmeasured)),
        _section("Devices", _devices(report)),
        _section("Accepted by ignore or a baseline", "\n".join(excused)),
        "</div>",
    ]
    return "\n".join(filter(None, parts))


def _asset(name: str) -> str:
    return (files("leakcheck.reports.render") / name).read_text(encoding="utf-8")


def _text(text: str, limit: int = 2000) -> str:
    return escape(shorten(text, limit))


def _section(title: str, content: str) -> str:
    return f"<section>\n<h2>{title}</h2>\n{content}\n</section>" if content else ""


def _list(name: str, items: Iterable[str]) -> str:
    content = "".join(f"<li>{item}</li>" for item in items)
    return f'<ul class="{name}">{content}</ul>' if content else ""


def _header(report: ReportData, notes: Sequence[str]) -> str:
    failures = report.failures
    if failures:
        mood, verdict = "bad", format_count(len(failures), "failing finding")
        if nbytes := sum(finding.nbytes for finding in failures):
            verdict += f", {format_size(nbytes)}"
    elif report.unmeasured:
        mood = "bad" if report.failed else "unsure"
        verdict = "Not fully measured"
    elif not report.checked:
        mood, verdict = "unsure", "Nothing was checked"
    else:
        mood, verdict = "good", "No failing findings"
    counts = [f"{report.checked:,} checks"] if report.checked > 1 else []
    if report.unmeasured:
        counts.append(f"{len(report.unmeasured):,} not measured")
    return (
        f'<header>\n<p class="muted">leakcheck report</p>\n<h1>{_text(report.subject, 300)}</h1>\n'
        f'<p><span class="verdict {mood}">{verdict}</span> '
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
    share = 100 * finding.nbytes / largest if largest else 0
    rate = f'<span class="rate">+{escape(format_rate(finding.rate))}</span>' if finding.rate else ""
    summary = (
        f'<span class="kind">{kind}</span><code class="holder">{_text(finding.holder, 300)}</code>'
        f'<span class="amount">{_text(format_amount(finding))}{rate}</span>'
        f'<span class="bar"><i style="width:{share:.1f}%"></i></span>'
    )
    devices = ", ".join(f"{format_size(nbytes)} on {device}" for device, nbytes in finding.devices)
    facts = [
        f'<p class="muted">{_MEANINGS[finding.kind]} Fingerprint <code>{_text(finding.fingerprint)}</code>. '
        f"{_text(devices + '.') if devices else ''}</p>",
        _chain(finding),
        f'<p class="hint">{_text(finding.hint)}</p>' if finding.hint else "",
        _list("notes", map(_text, finding.notes)),
    ]
    if finding.sites:
        sites = (
            f"<code>{_text(site)}</code> {format_count(count, 'object')}" for site, count in finding.sites
        )
        facts.append(f"<h3>Made at</h3>{_list('sites', sites)}")
    if finding.tests:
        tests = (f"<code>{_text(test)}</code>" for test in finding.tests)
        are_tests = all("::" in test for test in finding.tests)  # a merge also lists scripts and loops here
        heading = format_count(len(finding.tests), "test") if are_tests else "From"
        facts.append(f"<h3>{heading}</h3>{_list('tests', tests)}")
    figure = f'<figure class="drawing">{drawing}</figure>' if drawing else ""
    return (
        f'<details class="finding kind-{kind}" data-kind="{kind}"{" open" if opened else ""}>'
        f'<summary>{summary}</summary>\n<div class="body"><div class="facts">{"".join(facts)}</div>{figure}'
        f"{_plots(series)}</div></details>"
    )


def _chain(finding: Finding) -> str:
    rows = [
        f'<tr><td style="padding-left:{2 * min(depth, 8)}ch">{_text(link.edge, 300)}</td>'
        f"<td>{_text(link.target, 300)}</td></tr>"
        for depth, link in enumerate(finding.chain)
    ]
    if len(rows) > _MAX_LINKS:
        gap = f'<tr><td colspan="2">... {format_count(len(rows) - _MAX_LINKS, "more step")}</td></tr>'
        rows[_MAX_LINKS // 2 : -_MAX_LINKS // 2] = [gap]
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
