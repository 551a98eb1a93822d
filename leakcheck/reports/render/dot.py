"""Chains as Graphviz source, laid down by objgraph.

objgraph walks stand-ins built from the report. It never sees a live tensor and never searches the heap.
"""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from leakcheck.reports.model import KINDS, Chain, Finding, Link, ReportData
from leakcheck.reports.render.numbers import format_amount, format_count, format_rate, shorten
from leakcheck.reports.render.text import ranked
from leakcheck.reports.render.tree import Step, steps_of

MAX_CHAINS = 24
MAX_LINKS = 24
_COLUMNS = 4
_MAX_LABEL = 64

_FONT = "DejaVu Sans Mono,Menlo,Consolas,monospace"
_DEFAULTS = (
    f'  graph[fontname="{_FONT}", fontsize=11, ranksep=0.2, pad=0.15, labelloc=t, labeljust=l];\n'
    f'  node[shape=box, style="filled,rounded", fontname="{_FONT}", fontsize=11, height=0.3,'
    ' margin="0.2,0.08", color="#8c959f"];\n'
    f'  edge[fontname="{_FONT}", fontsize=11, color="#57606a", arrowsize=0.7];\n'
)
_ROOT_STYLE = 'fillcolor="#ddf4ff", color="#0969da", fontcolor=black'
_END_STYLES: dict[str, str] = {
    **dict.fromkeys(map(str, KINDS), 'fillcolor="#eaeef2", color="#57606a"'),
    **dict.fromkeys(("leak", "growth", "peak", "cycle"), 'fillcolor="#ffebe9", color="#cf222e"'),
    "library": 'fillcolor="#fff8c5", color="#9a6700"',
}
_MARK_STYLE = 'fillcolor="#ffd8b5", color="#bc4c00", penwidth=2.5, fontcolor=black'
_STATEMENT = re.compile(r"  (o\d+)(?: -> (o\d+))?(.*)")


class _StandIn(dict[object, "_StandIn"]):
    """What objgraph walks in place of a live object. Its keys become the labels of its edges."""

    __slots__ = ("label",)
    label: str


def report_to_dot(report: ReportData) -> str:
    """Return one graph with a box for each finding."""
    findings = ranked(report.findings)
    lines = [f"digraph leakcheck {{\n{_DEFAULTS}"]
    if not findings:
        lines.append(f'  nothing[shape=plain, style="", label="{_quote(report.subject)}: no findings"];\n')
    for index, body in enumerate(_bodies(findings[:MAX_CHAINS])):
        finding = findings[index]
        title = f"{_quote(finding.kind)} {_quote(finding.fingerprint)}\\l"
        lines.append(
            f'  subgraph cluster_{index} {{\n  graph[label="{title}", color="#d0d7de", margin=14];\n'
        )
        lines.append(f"{body}  }}\n")
        if index >= _COLUMNS:  # Graphviz's own `pack` loses the labels of edges inside clusters
            above = index - _COLUMNS
            lines.append(f"  n{above}_{_deepest(findings[above])} -> n{index}_0[style=invis, minlen=2];\n")
    if len(findings) > MAX_CHAINS:
        rest = format_count(len(findings) - MAX_CHAINS, "more finding")
        lines.append(f'  rest[shape=plain, style="", label="and {rest}"];\n')
    return "".join([*lines, "}\n"])


def findings_to_dot(findings: Sequence[Finding]) -> list[str]:
    """Return a graph for each finding."""
    return [f"digraph leakcheck {{\n{_DEFAULTS}{body}}}\n" for body in _bodies(findings)]


def _bodies(findings: Sequence[Finding]) -> list[str]:
    """Return the statements of each finding. objgraph collects garbage, so it is called only once."""
    if not findings:
        return []
    import objgraph

    trees = [_steps(finding) for finding in findings]
    chains = [_stand_ins(finding, steps) for finding, steps in zip(findings, trees, strict=True)]
    output = io.StringIO()
    objgraph.show_refs(
        [
            node
            for steps, chain in zip(trees, chains, strict=True)
            for step, node in zip(steps, chain, strict=True)
            if not step.depth
        ],
        max_depth=10**9,  # objgraph darkens nodes as they near this depth
        filter=lambda obj: type(obj) is _StandIn,
        extra_node_attrs=lambda node: {"label": node.label},
        output=output,
    )
    # objgraph names nodes by address. Renaming them makes the same report give the same file.
    names = {
        f"o{id(node)}": (i, f"n{i}_{j}") for i, chain in enumerate(chains) for j, node in enumerate(chain)
    }
    bodies: list[list[str]] = [[] for _ in chains]
    for line in output.getvalue().split("\n"):
        if match := _STATEMENT.fullmatch(line):
            source, target, attributes = match.groups()
            index, name = names[source]
            bodies[index].append(f"  {name}{f' -> {names[target][1]}' if target else ''}{attributes}\n")
    for index, (finding, steps) in enumerate(zip(findings, trees, strict=True)):
        for number, step in enumerate(steps):
            styles = [_ROOT_STYLE] * (not step.depth) + [_END_STYLES[finding.kind]] * (not step.children)
            styles += [_MARK_STYLE] * bool(step.mark)
            bodies[index] += [f"  n{index}_{number}[{style}];\n" for style in styles]
    return ["".join(body) for body in bodies]


def _steps(finding: Finding) -> list[Step]:
    return steps_of(
        finding if finding.chain else replace(finding, chain=Chain([Link(finding.holder, "")])), MAX_LINKS
    )


def _deepest(finding: Finding) -> int:
    depths = [step.depth for step in _steps(finding)]
    return depths.index(max(depths))


def _stand_ins(finding: Finding, steps: list[Step]) -> list[_StandIn]:
    nodes = {step: _StandIn() for step in steps}
    for step, node in nodes.items():
        lines = [step.edge * (not step.depth), step.target, step.mark]
        if step.is_end and (amount := format_amount(finding)):
            lines.append(f"{amount} in all" if finding.count > 1 and not finding.has_unknown_size else amount)
        if step.is_end and finding.rate:
            lines.append(f"+{format_rate(finding.rate)}")
        node.label = "\n".join(_line(line) for line in lines if line)
        node.update((_key(child.edge), nodes[child]) for child in step.children)
    return list(nodes.values())


def _key(edge: str) -> Any:
    """Return a dict key whose edge objgraph labels `edge`: it writes the key's type name, then its repr."""
    return type(f" {_line(edge)}", (), {"__repr__": lambda self: ""})()


def _line(text: str) -> str:
    # Graphviz decodes entities in labels, so a key that contains "&lt;" would be drawn as "<".
    return shorten(text, _MAX_LABEL).replace("&", "&amp;")


def _quote(text: str) -> str:
    return _line(text).replace("\\", "\\\\").replace('"', '\\"')
