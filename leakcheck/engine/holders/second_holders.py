"""Finds the other, independent holders of a finding's objects, since fixing the first alone would free nothing."""

import itertools
from collections.abc import Callable
from types import FrameType

from leakcheck.engine.holders.findings import largest_end, largest_member
from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level

_MAX_HOLDERS = 8  # each takes a search, and more would not be read
_MAX_ALONE = 3  # the holders after these share their searches, and so are not named for one another

SearchAgain = Callable[[Objects, KnownQuery], Grouping]


def other_holders(
    first: Grouping, groups: list[HolderGroup], search_again: SearchAgain
) -> dict[HolderGroup, list[str]]:
    """Return the one-line chain of each other holder of each group's largest object."""
    shared = [group for group in groups if not _is_native_root(first, group) and first.is_shared(group)]
    found: dict[HolderGroup, list[str]] = {}
    for batch in (*([group] for group in shared[:_MAX_ALONE]), shared[_MAX_ALONE:]):
        if batch:
            found |= _search_past(first, batch, search_again)
    return found


def _is_native_root(found: Grouping, group: HolderGroup) -> bool:
    return found.forest.parents[group.holder_node] < 0 and found.chains.is_native(group.holder_node)


def _search_past(
    first: Grouping, groups: list[HolderGroup], search_again: SearchAgain
) -> dict[HolderGroup, list[str]]:
    query, waiting = first.query.copy(), dict[int, HolderGroup]()
    objects = Objects()
    for group in groups:
        member = largest_member(first, group.chain_ends[largest_end(first, group)])
        _shut(query, first, group, member)
        waiting[id(first.forest.objects[member])] = group
        objects.append(first.forest.objects[member])

    lines: dict[HolderGroup, list[str]] = {}
    for _ in range(_MAX_HOLDERS):
        found = search_again(objects, query)
        chains, objects = found.chains, Objects()
        for other in found.groups:
            for end, members in other.chain_ends.items():
                if found.forest.levels[end] >= Level.EXEMPT or chains.is_native(chains.roots[end]):
                    continue
                for member in members:
                    lines.setdefault(waiting[id(found.forest.objects[member])], []).append(chains.line(end))
                    _shut(query, found, other, member)
                    objects.append(found.forest.objects[member])
        if not objects:
            break
    return {group: list(dict.fromkeys(each)) for group, each in lines.items()}


def _shut(query: KnownQuery, found: Grouping, group: HolderGroup, member: int) -> None:
    """Close the way through a holder. Another name for the same old container is no second holder."""
    forest, holder = found.forest, group.holder_node
    objects, parent = forest.objects, forest.parents[holder]
    path = found.chains.path(member)
    place = path.index(holder) if holder in path else 0
    # A model or function lists its attributes a second time.
    closed = [node for node in path[:place] if found.is_composite(node)]
    if parent >= 0 and (holder == member or forest.is_new[holder] or found.is_survivor(holder)):
        query.add_cut(objects[parent], objects[holder], Level.NEVER)
    elif type(objects[holder]) is FrameType and place + 1 < len(path):
        query.add_cut(objects[holder], objects[path[place + 1]], Level.NEVER)
    else:
        closed.append(holder)
        if forest.is_new[member]:
            closed += itertools.takewhile(lambda node: not forest.is_new[node], path[place:])
    query.close(Objects(objects[node] for node in closed))
