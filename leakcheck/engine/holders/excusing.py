"""Searches again past known and ignored holders, so that none of them hides another holder.

The attributes that a row lists, and the chains that `ignore` matches, are only known once a path has been named.
"""

from collections.abc import Callable

from leakcheck.engine.holders.groups import Grouping, HolderGroup, KnownEdge
from leakcheck.engine.holders.query import LEVELS
from leakcheck.heap import safe_read
from leakcheck.heap.search import Level, Scope
from leakcheck.tf import is_excused_with

_MAX_SEARCHES = (
    8  # each finds one more excused holder in front of the same object, and more than two are rare
)


def past_excuses(
    found: Grouping, search_again: Callable[[Grouping], Grouping], *, known: bool = True
) -> Grouping:
    """Excuse edges in the query of `found` and search again, for as long as a path takes a new one."""
    done: set[tuple[int, int]] = set()
    knows_counts = found.counts_all or found.forest.scope is Scope.NEAR
    for _ in range(_MAX_SEARCHES):
        count = len(done)
        for edge in found.known_edges if known else ():
            if found.forest.levels[edge.child] == Level.HELD:
                _excuse_attributes(found, edge, done)
        for group in found.groups:
            if group.ignored and (not knows_counts or found.is_shared(group)):
                _excuse_ignored(found, group, done)
        if len(done) == count:
            break
        found = search_again(found)
    return found


def _excuse_attributes(found: Grouping, known_edge: KnownEdge, done: set[tuple[int, int]]) -> None:
    owner, row = found.forest.objects[known_edge.owner], known_edge.row
    if (id(owner), id(row)) in done:
        return
    done.add((id(owner), id(row)))
    found.query.add_cut(owner, found.forest.objects[known_edge.child], LEVELS[row.kind])
    for name, value in list((safe_read.attributes(owner) or {}).items()):
        # A model's optimizer has a row of its own.
        if is_excused_with(row, name) and not found.is_owner(value):
            found.query.add_cut(owner, value, LEVELS[row.kind])


def _excuse_ignored(found: Grouping, group: HolderGroup, done: set[tuple[int, int]]) -> None:
    objects, parents = found.forest.objects, found.forest.parents
    whole_holder = group.holder_node not in group.chain_ends and found.options.ignores(
        group.fingerprint, group.holder
    )
    for node in [group.holder_node] if whole_holder else group.chain_ends:
        if found.forest.levels[node] == Level.HELD and parents[node] >= 0:
            done.add((id(objects[parents[node]]), id(objects[node])))
            if whole_holder:
                found.query.add_root(objects[node], Level.IGNORED, group.holder)
            else:
                found.query.add_cut(objects[parents[node]], objects[node], Level.IGNORED)
