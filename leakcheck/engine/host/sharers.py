"""Finds the collections that also keep what an excused holder keeps.

A weighing gives each object to the holder that reaches it first. If that one is bounded or ignored, it would hide a
leak of the same objects.
"""

from leakcheck.engine.holders.bounds import bound_of
from leakcheck.engine.holders.naming import full_name
from leakcheck.engine.host import hints
from leakcheck.engine.options import Options
from leakcheck.heap import safe_read
from leakcheck.heap.chains import Chains, describe_with_arrays
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level, Query, Scope, search
from leakcheck.reports.model import Finding, fingerprint_of
from leakcheck.tf import describe, library_fence

_MOST_SEARCHES = 6  # the newest item is often in a few variables too, and each takes one


def sharers_of(way: Objects, query: Query, options: Options) -> tuple[Finding, ...]:
    """Return the user's other unbounded collections that lead to the end of `way`, which starts at the holder."""
    query, inside, found = query.copy(), set(map(id, way)), []
    query.fence = library_fence(with_classes=True)
    query.close(Objects(way[:1]))
    try:
        for _ in range(_MOST_SEARCHES):
            forest = search(Objects(way[-1:]), query, Scope.REACHABLE)
            if forest.levels[end := forest.targets[0]] != Level.HELD:
                break
            chains, objects = Chains(forest, query.names, describe_with_arrays(describe)), forest.objects
            joint = next(node for node in chains.path(end) if id(objects[node]) in inside)
            if forest.parents[joint] < 0:
                break
            query.add_cut(objects[forest.parents[joint]], objects[joint], Level.NEVER)
            finding = _collection_above(chains, joint, end)
            if finding is not None and not options.ignores_finding(finding):
                found.append(finding)
    finally:
        query.roots.clear()
    return tuple(found)


def _collection_above(chains: Chains, joint: int, end: int) -> Finding | None:
    """Describe the longest collection on the way to `joint`, unless it has a bound."""
    objects, parents = chains.forest.objects, chains.forest.parents
    collections = [parents[node] for node in chains.path(joint) if chains.edge(node).is_item]
    container = max(collections, key=lambda node: safe_read.length(objects[node]) or 0, default=None)
    if container is None or bound_of(chains, container):
        return None
    holder = full_name(chains, container)
    return Finding(
        "leak",
        holder,
        fingerprint_of(holder),
        chains.chain(end),
        hint=hints.for_holder(chains, container, end),
        is_appended=chains.enters_a_sequence(end),
        **chains.mark(end, container),
    )
