"""Gives the survivors that a GradientTape holds, in native code, to whoever holds the tape."""

import types
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from leakcheck.engine.holders.findings import FindingBuilder
from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level
from leakcheck.reports.model import Chain, Finding, Link
from leakcheck.tf import can_be_on_a_tape, describe, hints, live_tapes, recorded_by, size_of


class TapeContents(NamedTuple):
    """The targets of a search that one tape holds, and the holder of that tape."""

    targets: list[int]
    grouping: Grouping
    group: HolderGroup
    tape: int

    def is_garbage(self) -> bool:
        """Whether the tape is. Its record looks alive until a collection frees it."""
        return self.grouping.forest.levels[self.tape] == Level.NEVER

    def finding(self, objects: Objects, builder: FindingBuilder) -> Finding:
        members = Objects(objects[node] for node in self.targets)
        largest = max(members, key=lambda item: size_of(item)[1])
        last = Link(".<recorded in native code>", describe(largest) or safe_read.describe(largest))
        finding = builder.weigh(self.group.kind, self.group.holder, members, set())
        row = self.group.row
        hint = (
            hints.TAPE if row is None else hints.for_known_holder(row, finding.kind, len(self.group.traces))
        )
        return replace(finding, chain=Chain((*self.grouping.chains.chain(self.tape), last)), hint=hint)


def contents_of_tapes(found: Grouping, attribute: Callable[[Objects], Grouping]) -> list[TapeContents]:
    """`attribute` finds who holds some objects."""
    objects, chains = found.forest.objects, found.chains
    by_root: dict[int, list[int]] = {}
    for node in found.targets:
        by_root.setdefault(chains.roots[node], []).append(node)
    by_root = {
        root: nodes
        for root, nodes in by_root.items()
        if can_be_on_a_tape(objects[root]) and chains.is_native(root)
    }
    if not by_root:
        return []

    candidates = Objects(objects[node] for nodes in by_root.values() for node in nodes)
    owned: dict[int, list[int]] = {}
    live = live_tapes()
    for index in range(len(live)):
        ids = recorded_by(live[index], candidates)
        for root in [
            root for root, nodes in by_root.items() if any(id(objects[node]) in ids for node in nodes)
        ]:
            owned.setdefault(id(live[index]), []).extend(by_root.pop(root))
    if not owned:
        return []
    # An op's constant inputs are held without being recorded.
    next(iter(owned.values())).extend(
        node
        for root, nodes in by_root.items()
        if type(objects[root]) is not types.MethodType
        for node in nodes
    )
    holders = attribute(Objects(tape for tape in live if id(tape) in owned))
    return [
        TapeContents(owned[id(holders.forest.objects[tape])], holders, group, tape)
        for group in holders.groups
        for tape in group.targets()
    ]
