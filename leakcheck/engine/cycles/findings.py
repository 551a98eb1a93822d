"""Turns the garbage of one collection into a finding for each cycle that keeps new tensors."""

from collections.abc import Iterator
from dataclasses import replace

from leakcheck.engine.cycles.links import CycleLink, LinkFinder
from leakcheck.engine.holders.findings import FindingBuilder
from leakcheck.engine.holders.retained import size_fields
from leakcheck.heap.chains import chain_along
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.garbage import GarbageGraph
from leakcheck.heap.sizes import freed_by
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.model import Finding
from leakcheck.tf import describe, hidden_members, size_of
from leakcheck.tf.host import NativeCounter, native_types


def findings_in(garbage: Objects, new: WeakObjects) -> Iterator[Finding]:
    """`new` has the test's tensors and variables. What two cycles keep goes to the user's, and to the inner one."""
    if not _has_any(garbage, new):
        return
    graph = GarbageGraph(garbage)
    finder, claimed = LinkFinder(graph), set[int]()
    cycles = sorted(((finder.link_of(knot), knot) for knot in graph.knots()), key=lambda pair: pair[0].kind)
    kept = [Objects(garbage[node] for node in graph.claim(knot, claimed)) for _, knot in cycles]
    weighed = freed_by(kept, [garbage], hidden_members(), native_types())

    by_holder: dict[tuple[str, str], list[int]] = {}
    for index, (link, _) in enumerate(cycles):
        if any(item in new for item in weighed[index].natives):
            by_holder.setdefault((link.kind, link.holder), []).append(index)
    builder, counter = FindingBuilder(), NativeCounter(is_collecting=True)
    for indexes in by_holder.values():
        natives = Objects(item for index in indexes for item in weighed[index].natives)
        _, shown, largest = max(
            (size_of(item)[1], index, graph.nodes.get(id(item), -1))
            for index in indexes
            for item in weighed[index].natives
            if item in new
        )
        link, knot = cycles[shown]
        members = Objects(item for item in natives if item in new)
        finding = builder.weigh(link.kind, link.holder, members, set(), with_size=False)
        sizes = size_fields(sum(weighed[index].nbytes for index in indexes), counter.weigh(natives))
        yield _with_chains(replace(finding, hint=link.hint, **sizes), graph, link, knot, largest)


def _has_any(garbage: Objects, new: WeakObjects) -> bool:
    """Most garbage keeps no tensor, and native code can tell."""
    (freed,) = freed_by([garbage], [], hidden_members(), native_types())
    return any(item in new for item in freed.natives)


def _with_chains(
    finding: Finding, graph: GarbageGraph, link: CycleLink, knot: list[int], tensor: int
) -> Finding:
    """The chain goes once round the cycle, and a branch leads to the largest tensor."""
    child = link.child if link.child >= 0 else graph.next_in(link.owner, knot)
    around = Objects([graph.objects[link.owner], *graph.path(child, link.owner)])
    outward = graph.path(link.owner, tensor)
    return replace(
        finding,
        chain=chain_along(around, link.origin, describe),
        branches=(chain_along(outward, link.origin, describe),) if len(outward) > 1 else (),
    )
