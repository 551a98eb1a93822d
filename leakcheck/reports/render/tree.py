"""A finding's chain and branches as one tree, which the text, the page and the drawings all show."""

from dataclasses import dataclass, field
from itertools import groupby

from leakcheck.reports.model import Chain, Finding, Link
from leakcheck.reports.render.numbers import format_count, format_number, format_period
from leakcheck.sizes import format_size

_MAX_BRANCHES = 4  # they come largest first, and more would bury the chain


@dataclass(eq=False)
class Step:
    """One link of the tree."""

    edge: str
    target: str
    depth: int
    mark: str = ""
    """On the link to change, what it did: "grows by 7 a second"."""
    is_end: bool = False
    """Whether the finding's own chain ends here."""
    children: list["Step"] = field(default_factory=list)


def steps_of(finding: Finding, most_links: int) -> list[Step]:
    """Return the steps, each before those below it. A chain of more than `most_links` loses its middle."""
    top = Step("", "", -1)
    for number, chain in enumerate((finding.chain, *finding.branches[:_MAX_BRANCHES])):
        step = top
        for index, link in _shortened(chain, most_links, finding.grows_at):
            parent = step
            step = next((child for child in parent.children if child.edge == link.edge), parent)
            if step is parent:
                parent.children.append(step := Step(link.edge, link.target, parent.depth + 1))
            if number == 0 and index == finding.grows_at:
                step.target += "" if finding.length is None else f" of {finding.length:,}"
                step.mark = _mark(finding)
        step.is_end |= number == 0
    steps, pending = [], top.children[::-1]
    while pending:
        steps.append(pending.pop())
        pending += steps[-1].children[::-1]
    return steps


def _shortened(chain: Chain, limit: int, kept: int | None) -> list[tuple[int, Link]]:
    """Return the links to show with their indices. A gap has the index -1."""
    hidden = range(limit // 2, len(chain) - limit // 2)
    links: list[tuple[int, Link]] = []
    for is_hidden, run in groupby(enumerate(chain), lambda pair: pair[0] in hidden and pair[0] != kept):
        pairs = list(run)
        links += [(-1, Link("...", format_count(len(pairs), "more step")))] if is_hidden else pairs
    return links


def _mark(finding: Finding) -> str:
    if (rate := finding.rate) and (rate.count or rate.nbytes):
        amount = format_number(rate.count) if rate.count else format_size(rate.nbytes)
        return f"grows by {amount} {format_period(rate)}"
    return "" if finding.kind in ("live", "cycle") else "grew"
