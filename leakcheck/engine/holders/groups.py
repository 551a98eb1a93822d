"""Sorts the targets of a search by holder and gives each group its kind."""

import types
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from leakcheck.engine.options import Options
from leakcheck.heap import holder_table, safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.search import Forest, Level, Query
from leakcheck.reports.model import fingerprint_of
from leakcheck.tf import contents, functions, known_holders, tracked_types
from leakcheck.tf.known_holders import KnownHolder
from leakcheck.tf.private import need

LEVELS = {"library": Level.LIBRARY, "first-use": Level.FIRST_USE}


class KnownQuery(Query):
    """A query whose roots include the known holders that are globals."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = tracked_types.hidden_members()
        self.rows: dict[int, KnownHolder] = {}

    def add_known_holders(self, *, whole_heap: bool) -> None:
        for holder, row in holder_table.global_holders(whole_heap=whole_heap):
            self.add_known(holder, row)

    def add_known(self, holder: object, row: KnownHolder) -> None:
        if id(holder) not in self.names:
            self.rows[id(holder)] = row
            self.add_root(holder, LEVELS[row.kind], row.path)


class KnownEdge(NamedTuple):
    """A path leaves a long-lived `owner` by an attribute that `row` lists, and arrives at `child`."""

    owner: int
    child: int
    row: KnownHolder


class HolderGroup:
    """The targets that one holder keeps. All numbers are nodes."""

    def __init__(
        self, kind: str, holder: str, holder_node: int, row: KnownHolder | None, ignored: bool
    ) -> None:
        self.kind = kind
        """One of "leak", "library", "first-use" and "exempt"."""
        self.holder = holder
        self.fingerprint = fingerprint_of(holder)
        self.holder_node = holder_node
        self.row = row
        self.ignored = ignored
        self.chain_ends: dict[int, list[int]] = {}
        """The targets under each node at which a chain ends."""
        self.traces: list[str] = []
        """For a long-lived tf.function, the arguments of its new traces."""

    def targets(self) -> list[int]:
        return [target for members in self.chain_ends.values() for target in members]


class Grouping(Own):
    def __init__(
        self,
        forest: Forest,
        query: KnownQuery,
        options: Options,
        is_new: Callable[[Any], bool],
        targets: list[int],
        *,
        counts_all: bool,
    ) -> None:
        self.forest = forest
        self.query = query
        self.targets = targets
        self.counts_all = counts_all
        """Whether the whole heap was searched, so that an excess of references means native code."""
        self.chains = Chains(forest, query.names, contents.describe)
        self.known_edges: list[KnownEdge] = []
        self._options = options
        self._is_new = is_new
        self._owner_rows = holder_table.owner_rows()
        self._composites = tracked_types.kinds().composites
        self._traces: dict[int, list[str]] = {}
        self._piles: dict[int, bool] = {}
        self._by_type: dict[int, tuple[bool, list[KnownHolder]]] = {}
        self.groups = self._group(targets, *self._descend(set(targets)))

    def without(self, targets: set[int]) -> "Grouping":
        if not targets:
            return self
        rest = [node for node in self.targets if node not in targets]
        return Grouping(
            self.forest, self.query, self._options, self._is_new, rest, counts_all=self.counts_all
        )

    def _traits(self, item: object) -> tuple[bool, list[KnownHolder]]:
        """Return whether `item` is a whole, and the rows for its attributes."""
        if type(item) is types.FunctionType and self._composites and functions.is_tf_function(item):
            return False, [known_holders.TRACES]
        if (traits := self._by_type.get(id(type(item)))) is None:
            rows = [row for owner, row in self._owner_rows if safe_read.is_a(item, owner)]
            traits = self._by_type[id(type(item))] = (safe_read.is_a(item, self._composites), rows)
        return traits

    def is_owner(self, item: object) -> bool:
        """Whether `item` is long-lived and a row lists its attributes."""
        return bool(self._traits(item)[1]) and not self._is_new(item)

    def _descend(self, targets: set[int]) -> tuple[list[int], list[KnownEdge | None]]:
        """Return for each node the first target or new whole above it, and the last crossing before that."""
        objects, parents = self.forest.objects, self.forest.parents
        chain_ends: list[int] = []
        known_edges: list[KnownEdge | None] = []
        owners: dict[int, int] = {}  # a long-lived owner, or its __dict__: the owner
        for node, parent in enumerate(parents):
            chain_end, known_edge = (chain_ends[parent], known_edges[parent]) if parent >= 0 else (-1, None)
            if chain_end < 0:
                if parent in owners and self.chains.edge(node).is_plumbing:
                    owners[node] = owners[parent]
                elif parent in owners:
                    known_edge = self._known_edge(owners[parent], node) or known_edge
                is_composite, rows = self._traits(objects[node])
                if node in targets or (is_composite and self._is_new(objects[node])):
                    chain_end = node
                elif rows:
                    owners[node] = node
            chain_ends.append(chain_end)
            known_edges.append(known_edge)
        return chain_ends, known_edges

    def _known_edge(self, owner: int, child: int) -> KnownEdge | None:
        name = self.chains.edge(child).text.removeprefix(".")
        for row in self._traits(self.forest.objects[owner])[1]:
            if name in row.attributes or "*" in row.attributes:
                self.known_edges.append(KnownEdge(owner, child, row))
                return self.known_edges[-1]
        return None

    def _group(
        self, targets: list[int], chain_ends: list[int], known_edges: list[KnownEdge | None]
    ) -> list[HolderGroup]:
        under: dict[int, list[int]] = {}
        for target in targets:
            under.setdefault(chain_ends[target], []).append(target)
        groups: dict[tuple[str, str, bool], HolderGroup] = {}
        for chain_end, members in under.items():
            kind, row, traces = self._kind(chain_end, members, known_edges[chain_end])
            end = self._end_of_chain(chain_end, known_edges[chain_end] if row else None)
            holder, holder_node = self.chains.holder(end)
            if row and not row.attributes:
                holder, holder_node = row.path, self.chains.roots[end]
            ignored = self.forest.levels[chain_end] == Level.IGNORED or self._is_ignored(holder, end)
            if (group := groups.get((kind, holder, ignored))) is None:
                group = groups[kind, holder, ignored] = HolderGroup(kind, holder, holder_node, row, ignored)
            group.chain_ends.setdefault(end, []).extend(members)
            group.traces = max(group.traces, traces, key=len)
        return list(groups.values())

    def _is_ignored(self, holder: str, end: int) -> bool:
        options = self._options
        lines = (holder, self.chains.line(end)) if options.globs else ()
        return bool(options.ignore) and options.ignores(fingerprint_of(holder), *lines)

    def _kind(
        self, chain_end: int, members: list[int], known_edge: KnownEdge | None
    ) -> tuple[str, KnownHolder | None, list[str]]:
        objects, level = self.forest.objects, self.forest.levels[chain_end]
        if level == Level.EXEMPT:
            return "exempt", None, []
        if row := self.query.rows.get(id(objects[self.chains.roots[chain_end]])):
            return row.kind, row, []
        if known_edge is None:
            return "leak", None, []
        row = known_edge.row
        if row.variables_only and not any(contents.noun(objects[member]) == "variable" for member in members):
            return "leak", None, []
        if row.is_replaced and self._has_piled_up(self.forest.parents[chain_end]):
            return "leak", None, []
        if row is not known_holders.TRACES:
            return row.kind, row, []
        function = objects[known_edge.owner]
        if (traces := self._traces.get(known_edge.owner)) is None:
            new = filter(self._is_new, functions.traces(function))
            traces = self._traces[known_edge.owner] = [functions.arguments_of(trace) for trace in new]
        retraces = len(traces) > 1 and not functions.is_library_function(function)
        return "leak" if retraces else row.kind, row, traces

    def _has_piled_up(self, node: int) -> bool:
        """Whether a list has older tensors beside the new ones, or more than one call would leave."""
        if node not in self._piles:
            container = self.forest.objects[node]
            items = list.__iter__(container) if safe_read.is_a(container, list) else ()
            tensors = {id(item) for item in items if contents.noun(item) == "tensor"}
            self._piles[node] = (
                len(tensors) > known_holders.MOST_FROM_ONE_CALL or not tensors <= self._target_ids
            )
        return self._piles[node]

    @cached_property
    def _target_ids(self) -> set[int]:
        return {id(self.forest.objects[node]) for node in self.forest.targets}

    def _end_of_chain(self, chain_end: int, known_edge: KnownEdge | None) -> int:
        """A chain ends at a long-lived function, graph or optimizer too: their insides mean nothing to the user."""
        objects = self.forest.objects
        if known_edge is None and not (self._composites and contents.is_symbolic(objects[chain_end])):
            return chain_end
        ends = (need("ConcreteFunction"), need("Graph"))
        last = (
            chain_end
            if known_edge is None
            else known_edge.owner
            if "*" in known_edge.row.attributes
            else known_edge.child
        )
        path = self.chains.path(last)
        return next(
            (n for n in path if safe_read.is_a(objects[n], ends) or functions.is_tf_function(objects[n])),
            last,
        )

    def is_shared(self, group: HolderGroup) -> bool:
        """Whether something besides the holder may lead to the claim's targets."""
        forest, targets, seen = self.forest, set(group.targets()), {group.holder_node}
        if group.holder_node in group.chain_ends:
            seen.clear()
        for node in targets:
            while node >= 0 and node not in seen:
                if forest.found[node] > 1 + (node in targets):  # the list of targets is one
                    return True
                seen.add(node)
                node = -1 if node == group.holder_node else forest.parents[node]
        return False
