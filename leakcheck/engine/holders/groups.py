"""Sorts the targets of a search by holder and gives each group its kind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.options import Options
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.holder_table import KnownHolder
from leakcheck.heap.search import Forest, Level, Scope
from leakcheck.reports.model import Kind, Trace, fingerprint_of
from leakcheck.tf import Excuse, HolderRules, describe


class KnownEdge(NamedTuple):
    """A path leaves a long-lived `owner` by an attribute that `row` lists, and arrives at `child`."""

    owner: int
    child: int
    row: KnownHolder


@dataclass(eq=False)
class HolderGroup:
    """The targets that one holder keeps. All numbers are nodes."""

    kind: Kind
    holder: str
    holder_node: int
    row: KnownHolder | None = None
    ignored: bool = False
    is_exempt: bool = False
    """Whether only references that the test's runner will drop lead to them. The kind then means nothing."""
    chain_ends: dict[int, list[int]] = field(default_factory=dict)
    """The targets under each node at which a chain ends."""
    traces: tuple[Trace, ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.holder)

    @property
    def is_leak(self) -> bool:
        return self.kind == "leak" and not (self.is_exempt or self.ignored)

    def targets(self) -> list[int]:
        return [target for members in self.chain_ends.values() for target in members]


class Grouping(Own):
    """The targets of one search, sorted into a group for each holder."""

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
        self.chains = Chains(forest, query.names, describe)
        self.known_edges: list[KnownEdge] = []
        self.options = options
        self._is_new = is_new
        self._rules = HolderRules(is_new, cache(partial(_target_ids, forest)))
        self.groups = self._group(targets, *self._descend(set(targets)))

    def without(self, targets: set[int]) -> "Grouping":
        if not targets:
            return self
        rest = [node for node in self.targets if node not in targets]
        return Grouping(self.forest, self.query, self.options, self._is_new, rest, counts_all=self.counts_all)

    def is_owner(self, item: object) -> bool:
        """Whether `item` is long-lived and a row lists its attributes."""
        return bool(self._rules.traits(item)[1]) and not self._is_new(item)

    def is_composite(self, node: int) -> bool:
        """Whether it is a model, a function or the like."""
        return any(self._rules.traits(self.forest.objects[node]))

    def is_survivor(self, node: int) -> bool:
        """Whether it is a target, or a model or the like that the test made."""
        return node in self.targets or self._is_new(self.forest.objects[node])

    def _descend(self, targets: set[int]) -> tuple[list[int], list[KnownEdge | None]]:
        """For each node, return the first survivor or new model on its path, and the last known edge before that."""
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
                is_composite, rows = self._rules.traits(objects[node])
                if node in targets or (is_composite and self._is_new(objects[node])):
                    chain_end = node
                elif rows:
                    owners[node] = node
            chain_ends.append(chain_end)
            known_edges.append(known_edge)
        return chain_ends, known_edges

    def _known_edge(self, owner: int, child: int) -> KnownEdge | None:
        name = self.chains.edge(child).text.removeprefix(".")
        for row in self._rules.traits(self.forest.objects[owner])[1]:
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
        groups: dict[tuple[str, str, bool, bool], HolderGroup] = {}
        for chain_end, members in under.items():
            level = self.forest.levels[chain_end]
            is_exempt, edge = level == Level.EXEMPT, known_edges[chain_end]
            kind, row, traces = Excuse("live") if is_exempt else self._excuse(chain_end, members, edge)
            end = self._end_of_chain(chain_end, edge if row else None)
            holder, holder_node = self.chains.holder(end)
            if row and not row.attributes:
                holder, holder_node = row.path, self.chains.roots[end]
            ignored = level == Level.IGNORED or self._is_ignored(holder, end)
            if (group := groups.get(key := (kind, holder, ignored, is_exempt))) is None:
                group = groups[key] = HolderGroup(kind, holder, holder_node, row, ignored, is_exempt)
            group.chain_ends.setdefault(end, []).extend(members)
            group.traces = max(group.traces, traces, key=len)
        return list(groups.values())

    def _is_ignored(self, holder: str, end: int) -> bool:
        options = self.options
        lines = (holder, self.chains.line(end)) if options.globs else ()
        return bool(options.ignore) and options.ignores(fingerprint_of(holder), *lines)

    def _excuse(self, chain_end: int, members: list[int], edge: KnownEdge | None) -> Excuse:
        objects = self.forest.objects
        if row := self.query.rows.get(id(objects[self.chains.roots[chain_end]])):
            return Excuse(row.kind, row)
        if edge is None:
            return Excuse("leak")
        parent = objects[self.forest.parents[chain_end]]
        return self._rules.excuse(edge.row, objects[edge.owner], parent, [objects[node] for node in members])

    def _end_of_chain(self, last: int, edge: KnownEdge | None) -> int:
        """A chain ends at a long-lived function, graph or optimizer too: their insides mean nothing to the user."""
        objects = self.forest.objects
        if edge is not None:
            last = edge.owner if "*" in edge.row.attributes else edge.child
        elif not self._rules.is_in_a_graph(objects[last]):
            return last
        return next(
            (node for node in self.chains.path(last) if self._rules.ends_a_chain(objects[node])), last
        )

    def is_shared(self, group: HolderGroup) -> bool:
        """Whether something besides the holder may lead to the group's targets."""
        forest, targets, seen = self.forest, set(group.targets()), {group.holder_node}
        if group.holder_node in group.chain_ends:
            seen.clear()
        for node in targets:
            while node >= 0 and node not in seen:
                unseen = forest.excess[node] if forest.scope is Scope.NEAR else 0
                if forest.found[node] + unseen > 1 + (node in targets):  # the list of targets is one
                    return True
                seen.add(node)
                node = -1 if node == group.holder_node else forest.parents[node]
        return False


def _target_ids(forest: Forest) -> set[int]:
    return {id(forest.objects[node]) for node in forest.targets}
