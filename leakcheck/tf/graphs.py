"""A fresh default graph for the length of a test: swapped in, not nested, so that `clear_session()` still works."""

import collections
import sys
from typing import Any

from leakcheck.heap.checker_refs import Own
from leakcheck.tf import private
from leakcheck.tf.private import GLOBAL_GRAPH, need, read
from leakcheck.unpatched import gc


def global_graph() -> Any:
    """Return this thread's global default graph, or None if it has not been needed yet."""
    graph = read(need("graph_stack"), GLOBAL_GRAPH) if private.is_loaded() else None
    return None if type(graph) is _Deferred else graph


def open_graphs() -> list[Any]:
    return list(need("graph_stack").stack) if private.is_loaded() else []


def strategy_depth() -> int:
    """Return how many strategy scopes are open on the global default graph."""
    graph = read(need("graph_stack"), GLOBAL_GRAPH)
    graph = graph.model if type(graph) is _Deferred else graph
    return 0 if graph is None else len(read(graph, private.GRAPH_STRATEGIES))


def _successor(old: Any) -> Any:
    graph = need("Graph")()
    graph.seed = old.seed
    setattr(graph, private.GRAPH_KEY, read(old, private.GRAPH_KEY))
    # The very list is shared: a scope may be entered during the test and left in a clean-up, after the swap back.
    setattr(graph, private.GRAPH_STRATEGIES, read(old, private.GRAPH_STRATEGIES))
    for name in private.GRAPH_CREATORS:
        setattr(graph, name, read(old, name).copy())
    scope = read(old, private.GRAPH_COLLECTIONS).get(private.VARIABLE_SCOPE_KEY)
    if scope and _has_open_scope(old, scope[0].current_scope):
        read(graph, private.GRAPH_COLLECTIONS)[private.VARIABLE_SCOPE_KEY] = scope
    # tf_keras numbers its layers per graph. Starting again would give a new layer the name of a long-lived one.
    if (backend := sys.modules.get(private.TF_KERAS_BACKEND)) is not None:
        counters = read(backend, private.TF_KERAS_COUNTERS)
        counters[graph] = counters.setdefault(old, collections.defaultdict(int))
    return graph


def _has_open_scope(graph: Any, variable_scope: Any) -> bool:
    return bool(read(graph, private.GRAPH_STRATEGIES) or variable_scope.name or variable_scope.custom_getter)


class _Deferred(Own):
    """Stands in for the fresh graph until TensorFlow asks for it.

    Making a graph costs more than the rest of a passing check, and most eager tests never use it. TensorFlow tests
    the attribute for truth before it reads it again, which is the moment to put the real graph there.
    """

    __slots__ = ("_graph", "model")

    def __init__(self, model: Any) -> None:
        self.model: Any = model.model if type(model) is _Deferred else model
        self._graph: Any = None

    def _real(self) -> Any:
        if self._graph is None:
            self._graph = _successor(self.model)
        if read(need("graph_stack"), GLOBAL_GRAPH) is self:
            setattr(need("graph_stack"), GLOBAL_GRAPH, self._graph)
        return self._graph

    def __bool__(self) -> bool:
        self._real()
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)


def _is_in_use(stack: Any) -> bool:
    """In graph mode: whether the caller has built on the default graph, or has a session or scope on it."""
    graph = read(stack, GLOBAL_GRAPH)
    if graph is None:
        return False
    # With no ops, its references are the stack's, this variable's and the argument's. A session or scope adds one.
    others = sys.getrefcount(graph) - _count_for_local() - 1
    return graph.version > 0 or graph.finalized or (others > 0 and not read(graph, private.GRAPH_STRATEGIES))


def _count_for_local() -> int:
    local = object()
    return sys.getrefcount(local)


class FreshGraph(Own):
    """An interrupt can land anywhere in here, so `restore` is right after any part of `swap` or of itself."""

    __slots__ = ("_old", "callers", "swapped")

    def __init__(self) -> None:
        self.swapped = False
        self.callers: list[Any] = []
        """The graphs that the caller had open. What the test adds to them is the caller's to drop."""

    def swap(self, wanted: bool) -> None:
        """Put a fresh graph in, unless the test is to use the caller's."""
        if not private.is_loaded():
            return
        stack = need("graph_stack")
        eager = need("executing_eagerly")()
        if stack.stack or (not eager and _is_in_use(stack)):
            self.callers = [*stack.stack] or [global_graph()]
        elif wanted:
            old = self._old = read(stack, GLOBAL_GRAPH)
            fresh = None if old is None else _Deferred(old) if eager else _successor(old)
            self.swapped = True
            setattr(stack, GLOBAL_GRAPH, fresh)

    def restore(self) -> Any:
        """Put the old graph back, and return the fresh one if it was made and has no ops."""
        if not self.swapped:
            return None
        fresh, old = read(stack := need("graph_stack"), GLOBAL_GRAPH), self._old
        # With no old graph there is no list of scopes to share, so a scope that is still open keeps its graph.
        if old is not None or not strategy_depth():
            setattr(stack, GLOBAL_GRAPH, old)
        self.swapped, self._old = False, None
        return None if fresh is None or fresh is old or type(fresh) is _Deferred or fresh.version else fresh


def empty_thread_graphs() -> list[Any]:
    """Return the global default graphs, of all threads, that have no ops."""
    if not private.is_loaded():
        return []
    tables = [table for table in gc.get_referents(need("graph_stack")) if type(table) is dict]
    states = [state for table in tables for state in list(table.values()) if type(state) is dict]
    found = (state.get(private.GLOBAL_GRAPH) for state in states)
    return [graph for graph in found if graph is not None and not graph.version]
