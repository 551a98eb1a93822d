"""When a known holder excuses what it holds, and where a chain through TensorFlow's objects ends."""

import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.holder_table import TABLE, KnownHolder
from leakcheck.reports.model import Kind, Trace
from leakcheck.tf import contents, functions, graphs, known_holders, private
from leakcheck.tf.private import need
from leakcheck.tf.tracked_types import tracked

_MOST_FROM_ONE_CALL = 100  # a layer adds a few losses in a call, or one for each time step


class Excuse(NamedTuple):
    """What a row of the table makes of some survivors."""

    kind: Kind
    row: KnownHolder | None = None
    traces: tuple[Trace, ...] = ()


class HolderRules:
    """The rules for one search. `is_new` says whether the test made an object."""

    def __init__(self, is_new: Callable[[Any], bool], survivors: Callable[[], set[int]]) -> None:
        self._is_new, self._survivors = is_new, survivors
        self._owner_rows, self._composites = TABLE.owner_rows(), tracked().composites
        self._by_type: dict[int, tuple[bool, list[KnownHolder]]] = {}
        self._traces: dict[int, tuple[Trace, ...]] = {}
        self._piles: dict[int, bool] = {}

    def traits(self, item: object) -> tuple[bool, list[KnownHolder]]:
        """Return whether `item` is a model, function or the like, and the rows that list its attributes."""
        if type(item) is types.FunctionType and self._composites and functions.is_tf_function(item):
            return False, [known_holders.TRACES]
        if (traits := self._by_type.get(id(type(item)))) is None:
            rows = [row for owner, row in self._owner_rows if safe_read.is_a(item, owner)]
            traits = self._by_type[id(type(item))] = (safe_read.is_a(item, self._composites), rows)
        return traits

    def excuse(self, row: KnownHolder, owner: Any, parent: Any, members: Sequence[Any]) -> Excuse:
        """Judge `members`, which `parent` holds behind an attribute of `owner` that `row` lists."""
        if row.variables_only and not any(contents.noun(member) == "variable" for member in members):
            return Excuse("leak")
        if row.is_replaced and self._has_piled_up(parent):
            return Excuse("leak")
        if row is not known_holders.TRACES:
            return Excuse(row.kind, row)
        if (traces := self._traces.get(id(owner))) is None:
            new = filter(self._is_new, functions.traces(owner))
            traces = self._traces[id(owner)] = tuple(map(functions.describe_trace, new))
        retraces = len(traces) > 1 and not functions.is_library_function(owner)
        return Excuse("leak" if retraces else row.kind, row, traces)

    def _has_piled_up(self, container: Any) -> bool:
        """Whether a list has older tensors beside the new ones, or more than one call would leave."""
        if id(container) not in self._piles:
            items = list.__iter__(container) if safe_read.is_a(container, list) else ()
            tensors = {id(item) for item in items if contents.noun(item) == "tensor"}
            self._piles[id(container)] = (
                len(tensors) > _MOST_FROM_ONE_CALL or not tensors <= self._survivors()
            )
        return self._piles[id(container)]

    def is_in_a_graph(self, item: object) -> bool:
        return bool(self._composites) and contents.is_symbolic(item)

    def ends_a_chain(self, item: object) -> bool:
        """Whether `item` is a function or graph, whose insides mean nothing to the user."""
        return (
            functions.is_trace(item) or safe_read.is_a(item, need("Graph")) or functions.is_tf_function(item)
        )


def is_excused_with(row: KnownHolder, attribute: str) -> bool:
    """Whether `row` covers this attribute of its owner, or the owner only lists its attributes again there."""
    return "*" in row.attributes or attribute in row.attributes or attribute in known_holders.BOOKKEEPING


def default_graphs(*, of_all_threads: bool) -> Iterator[tuple[Any, KnownHolder]]:
    if (default := graphs.global_graph()) is not None:
        yield default, known_holders.DEFAULT_GRAPH
    for graph in graphs.empty_thread_graphs() if of_all_threads else ():
        yield graph, known_holders.THREAD_GRAPH


def row_by_name(holder: str) -> KnownHolder | None:
    """Recognise the default graph of another thread. A search knows only that of its own."""
    return known_holders.DEFAULT_GRAPH if holder.endswith(f".{private.GLOBAL_GRAPH}") else None


def is_empty_default_graph(item: Any) -> bool:
    return item is graphs.global_graph() and not item.version
