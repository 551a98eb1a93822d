"""Turns groups of survivors into findings, which are plain data."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.engine.holders.hints import hint_for
from leakcheck.engine.holders.retained import sizes_of
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.holder_table import KnownHolder
from leakcheck.reports.model import Finding, Kind, fingerprint_of
from leakcheck.tf import ByteCounter, Weight, hints, is_symbolic, noun, records_sites, serial_of, site_of
from leakcheck.tf.host import NativeCounter, own_bytes

_MAX_SITES, _MAX_TRACES = 20, 4  # more would not be read


class FindingBuilder(Own):
    """Makes the findings of one report, counting each byte once over all of them."""

    def __init__(self, *, warmed: bool = False) -> None:
        """After a warm-up, what is normally built once is a leak."""
        self._scale = ByteCounter()
        self._warmed = warmed

    def weigh(
        self, kind: Kind, holder: str, objects: Objects, shown: set[int], *, with_size: bool = True
    ) -> Finding:
        """Return a finding with the amounts filled in, for objects that no Python container holds."""
        weight = self._scale.weigh(objects, shown)
        native = NativeCounter().weigh(objects) if with_size else None
        retained = None if native is None or native.has_unknown else native.nbytes
        kind = self._kind(kind, None)
        return Finding(
            kind, holder, fingerprint_of(holder), retained=retained, is_estimate=with_size, **_amounts(weight)
        )

    def _kind(self, kind: Kind, row: KnownHolder | None) -> Kind:
        return "leak" if kind == "first-use" and self._warmed and not (row and row.is_replaced) else kind

    def findings(
        self, grouping: Grouping, groups: list[HolderGroup], ours: Sequence[Objects] = ()
    ) -> dict[HolderGroup, Finding]:
        """Return each group's finding with its true size. The lists in `ours` keep nothing alive."""
        ends = {group: largest_end(grouping, group) for group in groups}
        sizes = sizes_of(grouping, ends, ours) if groups else {}
        return {group: self.finding(grouping, group, end, **sizes[group]) for group, end in ends.items()}

    def finding(self, grouping: Grouping, group: HolderGroup, end: int, **fields: Any) -> Finding:
        """`end` is the node whose chain is shown."""
        objects, chains = grouping.forest.objects, grouping.chains
        members = Objects([objects[node] for node in group.targets()])
        weight = self._scale.weigh(members, {id(objects[node]) for node in group.chain_ends})
        kind = self._kind(group.kind, group.row)
        notes = []
        excess = grouping.forest.excess[end]
        if excess > 0 and grouping.counts_all and chains.roots[end] != end:
            notes.append(f"Native code holds it too: {excess} reference{'s' * (excess > 1)} unaccounted for.")
        traces = tuple(dict.fromkeys(group.traces[:_MAX_TRACES]))
        notes += [trace.note for trace in traces]
        if group.row is not None:
            path = [objects[node] for node in chains.path(end)]
            hint = hints.for_known_holder(group.row, kind, len(group.traces), path)
        elif end not in group.chain_ends[end] and noun(objects[end]) == "graph":
            hint = hints.OLD_GRAPH
        else:
            hint = hint_for(chains, end, {sort for sort, _ in weight.objects}, warmed=self._warmed)
        return Finding(
            kind,
            group.holder,
            group.fingerprint,
            chains.chain(end),
            hint=hint,
            notes=tuple(notes),
            traces=traces,
            is_appended=chains.enters_a_sequence(end),
            excused_by="ignore" if group.ignored else "",
            **_amounts(weight),
            **fields,
        )


def _amounts(weight: Weight) -> dict[str, Any]:
    amounts = {
        "count": len(weight.counted),
        "nbytes": sum([nbytes for _, nbytes in weight.devices]),
        "objects": weight.objects,
        "devices": weight.devices,
    }
    if records_sites():
        amounts["sites"] = tuple(Counter(filter(None, map(site_of, weight.counted))).most_common(_MAX_SITES))
    return amounts


def largest_end(grouping: Grouping, group: HolderGroup) -> int:
    """Return the node whose chain is shown. At each fork, it takes the heaviest branch, and of equals the newest."""
    if len(group.chain_ends) == 1:
        return next(iter(group.chain_ends))
    objects, parents = grouping.forest.objects, grouping.forest.parents
    sizes = {end: sum(own_bytes(objects[node]) for node in nodes) for end, nodes in group.chain_ends.items()}
    children: dict[int, list[int]] = {}
    placed: set[int] = set()
    for node in group.chain_ends:
        while node >= 0 and node not in placed:
            placed.add(node)
            children.setdefault(parents[node], []).append(node)
            node = parents[node]
    newest = {end: serial_of(objects[end]) for end in group.chain_ends}
    for node in sorted(placed, reverse=True):  # a parent comes before its children
        sizes[parents[node]] = sizes.get(parents[node], 0) + sizes[node]
        newest[parents[node]] = max(newest.get(parents[node], 0), newest[node])
    node = -1
    while node not in group.chain_ends:
        node = max(children[node], key=lambda child: (sizes[child], newest[child]))
    return node


def largest_member(grouping: Grouping, members: list[int]) -> int:
    """A graph stands for its symbolic tensors."""
    objects = grouping.forest.objects
    wholes = [node for node in members if not is_symbolic(objects[node])] or members[:1]
    return wholes[0] if len(wholes) == 1 else max(wholes, key=lambda node: own_bytes(objects[node]))
