"""Finds who holds some objects, knowing the caller's exempt references and the known holders."""

from functools import cached_property
from typing import Any

from leakcheck.engine.holders.excusing import past_excuses
from leakcheck.engine.holders.groups import Grouping
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.options import Options
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.marks import Mark
from leakcheck.heap.search import Forest, Level, Scope, search
from leakcheck.heap.weakset import WeakObjects
from leakcheck.tf import default_graphs, tracked


class HolderSearch(Own):
    """Searches the heap on behalf of one check."""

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
        for graph, _ in default_graphs(of_all_threads=False) if self._open_graphs else ():
            query.add_root(
                graph, Level.EXEMPT, "<open graph>"
            )  # the caller's, which a setUp may have replaced
        query.add_known_holders(whole_heap=whole_heap, with_table=with_known)
        for graph, row in default_graphs(of_all_threads=with_known and whole_heap):
            query.add_known(graph, row)
        self._exemptions.add_to(query, whole_heap=whole_heap)
        return query

    def attribute(self, objects: Objects, wanted: tuple[type, ...] = ()) -> Grouping:
        """Return the holders of `objects` and on all instances of `wanted`, old or new, from a search of the heap."""
        query = self.query()
        return self.refine(search(objects, query, Scope.WHOLE, self.mark, wanted), query)

    def counted(self, forest: Forest) -> list[int]:
        """Return the targets without the shapes whose references are all accounted for."""
        shapes = tracked().shapes
        return [
            n for n in forest.targets if forest.excess[n] > 0 or not safe_read.is_a(forest.objects[n], shapes)
        ]

    def grouping(self, forest: Forest, query: KnownQuery, *, counts_all: bool = True) -> Grouping:
        return Grouping(forest, query, self.options, self.is_new, self.counted(forest), counts_all=counts_all)

    def refine(self, forest: Forest, query: KnownQuery) -> Grouping:
        """Return the groups of a search of the whole heap, with no holder hidden behind an excused one."""

        def search_again(found: Grouping) -> Grouping:
            targets = Objects(found.forest.objects[node] for node in found.forest.targets)
            return self.grouping(search(targets, query, Scope.WHOLE, self.mark), query)

        return past_excuses(self.grouping(forest, query), search_again)

    def is_new(self, item: object) -> bool:
        return item in self._new_composites and item not in self.excluded

    @cached_property
    def _new_composites(self) -> WeakObjects:
        return WeakObjects(self.mark.new_objects(tracked().composites))
