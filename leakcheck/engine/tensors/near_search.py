"""Looks for holders where they are likely to be, and trusts the result only if no other path can exist."""

from collections.abc import Iterator

from leakcheck.engine.holders.groups import Grouping
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.tensors.shapes import counted
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.marks import Mark
from leakcheck.heap.roll import rare_instances
from leakcheck.heap.search import Forest, Guide, Level, Scope, search
from leakcheck.heap.trails import RecentTrails, Trail, guides_along
from leakcheck.heap.weakset import WeakObjects
from leakcheck.tf import function_types, own_modules, trace_types, traces_of

_OWNER_RANGE = 5  # references from a tf.function to the tables that hold its traces
_MODULE_RANGE = 9  # from a module's globals to such a function in a class or list, and on to those tables


class _Memory:
    """What earlier searches found."""

    recent = RecentTrails()
    functions = WeakObjects()
    """The long-lived tf.functions at the latest survey."""
    to_functions: dict[int, Trail] = {}


def forget() -> None:
    _Memory.recent.clear()
    _Memory.functions, _Memory.to_functions = WeakObjects(), {}


def remember(found: Grouping, *, is_best: bool) -> None:
    """Note the way to each holder. The paths are the best ones if no holder was closed or excused by hand."""
    forest = found.forest
    if forest.scope is Scope.LOCAL or not any(forest.is_new):
        return
    for group in found.groups:
        if forest.levels[node := next(iter(group.chain_ends.values()))[0]] == Level.HELD:
            _Memory.recent.add(
                Trail.to(forest, node, lambda step: _OWNER_RANGE * found.is_composite(step), is_best=is_best)
            )


class NearSearch(Own):
    """The NEAR searches of one check."""

    def __init__(self, mark: Mark) -> None:
        self._mark = mark
        self._guides: list[Guide] | None = None

    def first(self, targets: Objects, query: KnownQuery, *, is_wide: bool) -> Forest | None:
        """Return the paths that a search of the whole heap would find, or None if they cannot be proved.

        It follows known ways alone, unless it `is_wide`.
        """
        if self._mark.watermark is None:
            return None
        for guides in self._guides_to_try(query, is_wide):
            self._guides = guides
            if forest := self.again(targets, query):
                has_garbage = any(forest.levels[node] == Level.NEVER for node in counted(forest))
                return None if has_garbage else forest
        self._guides = None  # the next search is of the whole heap, and leaves better ones
        return None

    def again(self, targets: Objects, query: KnownQuery) -> Forest | None:
        """The same with the latest guides. A target that nothing leads to has the level NEVER."""
        if self._mark.watermark is None:
            return None
        guides = guides_along(_Memory.recent.all()) if self._guides is None else self._guides
        forest = search(targets, query, Scope.NEAR, self._mark, guides=guides)
        return None if any(forest.doubts[node] for node in counted(forest)) else forest

    def _guides_to_try(self, query: KnownQuery, is_wide: bool) -> Iterator[list[Guide]]:
        new_traces = set(map(id, self._mark.new_objects(trace_types())))

        def known() -> list[Guide]:
            owners = _owners(_Memory.functions.alive(), new_traces)
            to_owners = filter(None, (_Memory.to_functions.get(id(owner)) for owner in owners))
            return guides_along((*to_owners, *_Memory.recent.all()))

        if not is_wide:
            yield from filter(None, [known()])
            return
        yield [*known(), *(Guide(id(part), 0, -1, _MODULE_RANGE) for part in own_modules())]
        if new_traces and self._survey(query, new_traces):
            yield known()

    def _survey(self, query: KnownQuery, new_traces: set[int]) -> bool:
        """If an unknown function has a new trace, find the way to every function. That takes the whole heap."""
        new = set(map(id, self._mark.new_objects(function_types())))
        functions = Objects(item for item in rare_instances(function_types()) if id(item) not in new)
        if all(owner in _Memory.functions for owner in _owners(functions, new_traces)):
            return False
        forest = search(functions, query, Scope.WHOLE, self._mark)
        held = [node for node in forest.targets if forest.levels[node] == Level.HELD]
        ends = set(held)
        _Memory.functions = WeakObjects(functions)
        _Memory.to_functions = {
            id(forest.objects[node]): Trail.to(
                forest, node, lambda step: _OWNER_RANGE * (step in ends), is_best=True
            )
            for node in held
        }
        return True


def _owners(functions: Objects, traces: set[int]) -> Objects:
    """Return the functions whose own cache has one of these traces."""
    return Objects(
        item for item in (functions if traces else ()) if not traces.isdisjoint(map(id, traces_of(item)))
    )
