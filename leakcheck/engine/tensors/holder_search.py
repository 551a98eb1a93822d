"""Finds who holds some objects, knowing the caller's exempt references and the known holders."""

from functools import cached_property
from typing import Any

from leakcheck.engine.holders.excusing import past_excuses
from leakcheck.engine.holders.groups import Grouping
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.options import Options
from leakcheck.engine.tensors import patches
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.engine.tensors.finalizers import could_cut, passes_a_weak_table
from leakcheck.engine.tensors.near_search import NearSearch, remember
from leakcheck.engine.tensors.shapes import counted
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.marks import Mark
from leakcheck.heap.search import Forest, Level, Scope, search
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.model import Finding
from leakcheck.tf import default_graphs, tracked


class _UnprovedError(Exception):
    """A NEAR search has left a target in doubt."""


def _can_stand(forest: Forest) -> bool:
    """Patches and weak tables can undo a path, and only the whole heap shows whether they will."""
    return not (passes_a_weak_table(forest) or patches.may_bear_on(forest.objects))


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
        self._near = NearSearch(mark)

    def query(
        self, *, whole_heap: bool = True, with_known: bool = True, lists_heap: bool = True
    ) -> KnownQuery:
        query = KnownQuery()
        for graph in self._open_graphs:
            query.add_root(graph, Level.EXEMPT, "<open graph>")
        for graph, _ in default_graphs(of_all_threads=False) if self._open_graphs else ():
            # The caller's graph is exempt, also if a setUp has replaced it.
            query.add_root(graph, Level.EXEMPT, "<open graph>")
        query.add_known_holders(whole_heap=whole_heap, with_table=with_known)
        for graph, row in default_graphs(of_all_threads=with_known and whole_heap):
            query.add_known(graph, row)
        self._exemptions.add_to(query, whole_heap=whole_heap, lists_heap=lists_heap)
        return query

    def attribute(self, objects: Objects, wanted: tuple[type, ...] = ()) -> Grouping:
        """Return the holders of `objects` and on all instances of `wanted`, old or new, from a search of the heap."""
        query = self.query()
        return self.refine(search(objects, query, Scope.WHOLE, self.mark, wanted), query)

    def attribute_tapes(self, tapes: Objects) -> Grouping:
        """The same, after a search of the whole heap has seen to old garbage."""
        return self.nearby(tapes, is_wide=True) or self.attribute(tapes)

    def grouping(self, forest: Forest, query: KnownQuery, *, counts_all: bool = True) -> Grouping:
        return Grouping(forest, query, self.options, self.is_new, counted(forest), counts_all=counts_all)

    def refine(self, forest: Forest, query: KnownQuery) -> Grouping:
        """Return the groups of a search of the whole heap, with no holder hidden behind an excused one."""

        def search_again(found: Grouping) -> Grouping:
            targets = Objects(found.forest.objects[node] for node in found.forest.targets)
            return self.grouping(search(targets, query, Scope.WHOLE, self.mark), query)

        first = self.grouping(forest, query)
        remember(first, is_best=True)
        return past_excuses(first, search_again)

    def nearby(self, objects: Objects, *, is_wide: bool) -> Grouping | None:
        """Return what `attribute` would, or None if it takes the whole heap to tell. It does not see old garbage."""
        query = self.query(lists_heap=False)
        if (forest := self._near.first(objects, query, is_wide=is_wide)) is None or not _can_stand(forest):
            return None
        first = self.grouping(forest, query, counts_all=False)
        remember(first, is_best=True)

        def search_again(found: Grouping) -> Grouping:
            again = self._near.again(objects, query)
            if again is None or not _can_stand(again):
                raise _UnprovedError
            return self.grouping(again, query, counts_all=False)

        try:
            return past_excuses(first, search_again)
        except _UnprovedError:
            return None

    def needs_old_garbage(self, findings: tuple[Finding, ...], forest: Forest) -> bool:
        """Whether one of these findings from a NEAR search fails, and a full collection might undo it."""
        accepts = self._exemptions.accepts
        failing = (f for f in findings if f.kind == "leak" or f.kind in self.options.fail_on)
        if all(accepts is not None and accepts(finding) for finding in failing):
            return False
        return could_cut(forest, self._exemptions.waiting_fixtures())

    def search_like(self, earlier: Forest, objects: Objects, query: KnownQuery) -> Grouping:
        """Return the holders of some of the targets of an `earlier` search, under another query."""
        if earlier.scope is Scope.LOCAL:
            forest = search(objects, query, Scope.LOCAL, self.mark)
        else:
            forest = self._near.again(objects, query) or search(objects, query, Scope.WHOLE, self.mark)
        found = self.grouping(forest, query, counts_all=False)
        remember(found, is_best=False)
        return found

    def is_new(self, item: object) -> bool:
        return item in self._new_composites and item not in self.excluded

    @cached_property
    def _new_composites(self) -> WeakObjects:
        return WeakObjects(self.mark.new_objects(tracked().composites))
