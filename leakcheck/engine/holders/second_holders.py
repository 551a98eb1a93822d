"""Finds a second, independent holder of leaked objects, since fixing the first alone would free nothing."""

from leakcheck.engine.holders.findings import largest_end
from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level, Scope, search
from leakcheck.tf import describe


def second_holders(first: Grouping, groups: list[HolderGroup], query: KnownQuery) -> dict[HolderGroup, str]:
    """Return the one-line chain of another holder for each group that has one. It spoils `query`."""
    forest = first.forest
    groups = [group for group in groups if forest.parents[group.holder_node] >= 0 and first.is_shared(group)]
    if not groups:
        return {}
    ends = {group: largest_end(first, group) for group in groups}
    for group in groups:
        node = group.holder_node
        if node in group.chain_ends or forest.is_new[node]:
            query.add_cut(forest.objects[forest.parents[node]], forest.objects[node], Level.NEVER)
        else:  # another name for the same old container is no second holder
            query.add_root(forest.objects[node], Level.NEVER, group.holder)

    others = search(Objects(forest.objects[end] for end in ends.values()), query, Scope.REACHABLE)
    chains = Chains(others, query.names, describe)
    reached = {id(others.objects[node]): node for node in others.targets if others.levels[node] == Level.HELD}
    found = {}
    for group, end in ends.items():
        other = reached.get(id(forest.objects[end]))
        if other is not None and chains.chain(other)[0].edge != first.chains.chain(end)[0].edge:
            found[group] = chains.line(other)
    return found
