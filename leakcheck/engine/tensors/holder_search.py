"""Finds who holds some objects, knowing the caller's exempt references and the known holders."""

from functools import cached_property
from typing import Any

from leakcheck.engine.holders.groups import LEVELS, Grouping, HolderGroup, KnownEdge, KnownQuery
from leakcheck.engine.options import Options
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.marks import Mark
from leakcheck.heap.search import Forest, Level, Scope, search
from leakcheck.heap.weakset import WeakObjects
from leakcheck.tf import graphs, known_holders, tracked_types

MAX_SEARCHES = 8


class HolderSearch(Own):
    def __init__(
        self,
        mark: Mark,
        exemptions: Exemptions,
        options: Options,
        excluded: WeakObjects,
        open_graphs: list[Any],
    ) -> None:
        self.mark = mark
        self.options = options
        self.excluded = excluded
        """New objects that are not the test's: those of imports, wider fixtures and warm-ups."""
        self._exemptions = exemptions
        self._open_graphs = open_graphs

    def query(self, *, whole_heap: bool = True, with_known: bool = True) -> KnownQuery:
        query = KnownQuery()
        for graph in self._open_graphs:
            query.add_root(graph, Level.EXEMPT, "<open graph>")
        if (default := graphs.global_graph()) is not None:
            if self._open_graphs:  # the caller works on the default graph, which a setUp may have replaced
                query.add_root(default, Level.EXEMPT, "<open graph>")
            query.add_known(default, known_holders.DEFAULT_GRAPH)
        if with_known:
            query.add_known_holders(whole_heap=whole_heap)
            for graph in graphs.empty_thread_graphs() if whole_heap else ():
                query.add_known(graph, known_holders.THREAD_GRAPH)
        self._exemptions.add_to(query, whole_heap=whole_heap)
        return query

    def attribute(self, objects: Objects, wanted: tuple[type, ...] = ()) -> Grouping:
        """Return the claims on `objects` and on all instances of `wanted`, old or new, from a search of the heap."""
        query = self.query()
        return self.refine(search(objects, query, Scope.WHOLE, self.mark, wanted), query)

    def counted(self, forest: Forest) -> list[int]:
        """Return the targets without the shapes whose references are all accounted for."""
        shapes = tracked_types.kinds().shapes
        return [
            n for n in forest.targets if forest.excess[n] > 0 or not safe_read.is_a(forest.objects[n], shapes)
        ]

    def grouping(self, forest: Forest, query: KnownQuery, *, counts_all: bool = True) -> Grouping:
        return Grouping(
            forest, query, self.options, self._is_new, self.counted(forest), counts_all=counts_all
        )

    def refine(self, forest: Forest, query: KnownQuery) -> Grouping:
        """Search again for as long as a path takes an excused edge that the search did not know of.

        The attributes that a row lists, and the chains that `ignore` matches, are only known once named. A survivor
        behind one may have another holder, which must not hide there.
        """
        done: set[tuple[int, int]] = set()
        for _ in range(MAX_SEARCHES):
            found = self.grouping(forest, query)
            cuts = len(done)
            for known_edge in found.known_edges:
                if forest.levels[known_edge.child] == Level.HELD:
                    _excuse_attributes(found, known_edge, done)
            for group in found.groups:
                if group.ignored and found.is_shared(group):
                    excuse_ignored(found, group, self.options, done)
            if len(done) == cuts:
                break
            forest = search(
                Objects(forest.objects[node] for node in forest.targets), query, Scope.WHOLE, self.mark
            )
        return found

    def _is_new(self, item: object) -> bool:
        return item in self._new_composites and item not in self.excluded

    @cached_property
    def _new_composites(self) -> WeakObjects:
        return WeakObjects(self.mark.new_objects(tracked_types.kinds().composites))


def _excuse_attributes(found: Grouping, known_edge: KnownEdge, done: set[tuple[int, int]]) -> None:
    owner, row = found.forest.objects[known_edge.owner], known_edge.row
    if (id(owner), id(row)) in done:
        return
    done.add((id(owner), id(row)))
    found.query.add_cut(owner, found.forest.objects[known_edge.child], LEVELS[row.kind])
    for name, value in list((safe_read.attributes(owner) or {}).items()):
        is_listed = "*" in row.attributes or name in row.attributes or name in known_holders.BOOKKEEPING
        if is_listed and not found.is_owner(value):  # a model's optimizer has a row of its own
            found.query.add_cut(owner, value, LEVELS[row.kind])


def excuse_ignored(found: Grouping, group: HolderGroup, options: Options, done: set[tuple[int, int]]) -> None:
    """Make the next search take the ignored holder last. `done` collects the edges that were excused."""
    objects, parents = found.forest.objects, found.forest.parents
    whole_holder = group.holder_node not in group.chain_ends and options.ignores(
        group.fingerprint, group.holder
    )
    for node in [group.holder_node] if whole_holder else group.chain_ends:
        if found.forest.levels[node] == Level.HELD and parents[node] >= 0:
            done.add((id(objects[parents[node]]), id(objects[node])))
            if whole_holder:
                found.query.add_root(objects[node], Level.IGNORED, group.holder)
            else:
                found.query.add_cut(objects[parents[node]], objects[node], Level.IGNORED)
