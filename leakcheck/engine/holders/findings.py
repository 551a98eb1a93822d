"""Turns claims into findings, which are plain data."""

from collections import Counter
from typing import Any

from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.engine.holders.hints import OLD_GRAPH, hint_for
from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.reports.model import Finding, fingerprint_of
from leakcheck.tf import contents, functions, sites
from leakcheck.tf.known_holders import SWISH, KnownHolder
from leakcheck.tf.private import need

TRACED_FOR = "Traced for "
_MAX_SITES, _MAX_TRACES = 20, 4


class FindingBuilder(Own):
    """Makes the findings of one report, counting each byte once over all of them."""

    def __init__(self, *, warmed: bool = False) -> None:
        """After a warm-up, what is normally built once is a leak."""
        self._scale = contents.ByteCounter()
        self._warmed = warmed

    def weigh(self, kind: str, holder: str, objects: Objects, shown: set[int]) -> Finding:
        """Return a finding with the amounts filled in."""
        weight = self._scale.weigh(objects, shown)
        return Finding(self._kind(kind, None), holder, fingerprint_of(holder), **_amounts(weight))

    def _kind(self, kind: str, row: KnownHolder | None) -> str:
        return "leak" if kind == "first-use" and self._warmed and not (row and row.is_replaced) else kind

    def finding(self, grouping: Grouping, group: HolderGroup) -> Finding:
        objects, chains = grouping.forest.objects, grouping.chains
        members = Objects([objects[node] for node in group.targets()])
        weight = self._scale.weigh(members, {id(objects[node]) for node in group.chain_ends})
        kind, end = self._kind(group.kind, group.row), largest_end(grouping, group)
        notes = []
        excess = grouping.forest.excess[end]
        if excess > 0 and grouping.counts_all and chains.roots[end] != end:
            notes.append(f"Native code holds it too: {excess} reference{'s' * (excess > 1)} unaccounted for.")
        if group.traces:
            notes += [f"{TRACED_FOR}({arguments})" for arguments in dict.fromkeys(group.traces[:_MAX_TRACES])]
        if group.row is not None:
            hint = known_hint(group, group.row, kind)
            if any(functions.is_swish_gradient(objects[node]) for node in chains.path(end)):
                hint += f" {SWISH}"
        elif end not in group.chain_ends[end] and safe_read.is_a(objects[end], need("Graph")):
            hint = OLD_GRAPH
        else:
            hint = hint_for(chains, end, {noun for noun, _ in weight.objects}, warmed=self._warmed)
        return Finding(
            kind,
            group.holder,
            group.fingerprint,
            chains.chain(end),
            hint=hint,
            notes=tuple(notes),
            **_amounts(weight),
        )


def _amounts(weight: contents.Weight) -> dict[str, Any]:
    amounts = {
        "count": len(weight.counted),
        "nbytes": sum([nbytes for _, nbytes in weight.devices]),
        "objects": weight.objects,
        "devices": weight.devices,
    }
    if sites.is_recording():
        amounts["sites"] = tuple(
            Counter(filter(None, map(sites.site_of, weight.counted))).most_common(_MAX_SITES)
        )
    return amounts


def known_hint(group: HolderGroup, row: KnownHolder, kind: str) -> str:
    if kind == "first-use":
        return row.reason
    if kind == "leak" and group.traces:
        times = f"{len(group.traces)} times" if len(group.traces) > 1 else "again after the warm-up"
        return f"It was traced {times}, and keeps every trace. {row.way_out}"
    return f"{row.reason}{' But this was made after the warm-up.' * (kind == 'leak')} {row.way_out}".strip()


def largest_end(grouping: Grouping, group: HolderGroup) -> int:
    """Return the node whose chain is shown: the one with the most bytes."""
    if len(group.chain_ends) == 1:
        return next(iter(group.chain_ends))
    objects = grouping.forest.objects

    def size(chain_end: int) -> int:
        return sum(contents.size_of(objects[node])[1] for node in group.chain_ends[chain_end])

    return max(group.chain_ends, key=size)
