"""Sorts the targets of a search by holder and gives each group its kind."""

from collections.abc import Callable
from typing import Any, NamedTuple

from leakcheck.engine.options import Options
from leakcheck.heap import plain
from leakcheck.heap.chains import Chains
from leakcheck.heap.own import Own
from leakcheck.heap.search import Forest, Level, Query
from leakcheck.report import fingerprint_of
from leakcheck.tf import functions, holders, kinds, known, weigh
from leakcheck.tf.known import KnownHolder
from leakcheck.tf.private import need

LEVELS = {"library": Level.LIBRARY, "first-use": Level.FIRST_USE}


class KnownQuery(Query):
    """A query whose roots include the known holders that are globals."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = kinds.hidden_members()
        self.rows: dict[int, KnownHolder] = {}

    def add_known_holders(self) -> None:
        for holder, row in holders.global_holders():
            self.add_known(holder, row)

    def add_known(self, holder: object, row: KnownHolder) -> None:
        if id(holder) not in self.names:
            self.rows[id(holder)] = row
            self.add_root(holder, LEVELS[row.kind], row.path)


class Crossing(NamedTuple):
    """A path leaves a long-lived `owner` by an attribute that `row` lists, and arrives at `child`."""

    owner: int
    child: int
    row: KnownHolder


class Claim:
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
        self.subjects: dict[int, list[int]] = {}
        """The targets under each node at which a chain ends."""
        self.traces = 0
        """For a long-lived tf.function, its new traces."""

    def targets(self) -> list[int]:
        return [target for members in self.subjects.values() for target in members]


class Attribution(Own):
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
        self.chains = Chains(forest, query.names, weigh.describe)
        self.crossings: list[Crossing] = []
        self._options = options
        self._is_new = is_new
        self._owner_rows = holders.owner_rows()
        self._wholes = kinds.kinds().wholes
        self._by_type: dict[int, tuple[bool, list[KnownHolder]]] = {}
        self.claims = self._group(targets, *self._descend(set(targets)))

    def without(self, targets: set[int]) -> "Attribution":
        if not targets:
            return self
        rest = [node for node in self.targets if node not in targets]
        return Attribution(
            self.forest, self.query, self._options, self._is_new, rest, counts_all=self.counts_all
        )

    def _traits(self, item: object) -> tuple[bool, list[KnownHolder]]:
        if (traits := self._by_type.get(id(type(item)))) is None:
            rows = [row for owner, row in self._owner_rows if plain.is_a(item, owner)]
            traits = self._by_type[id(type(item))] = (plain.is_a(item, self._wholes), rows)
        return traits

    def _descend(self, targets: set[int]) -> tuple[list[int], list[Crossing | None]]:
        """Return for each node the first target or new whole above it, and the last crossing before that."""
        objects, parents = self.forest.objects, self.forest.parents
        subjects: list[int] = []
        crossings: list[Crossing | None] = []
        owners: dict[int, int] = {}  # a long-lived owner, or its __dict__: the owner
        for node, parent in enumerate(parents):
            subject, crossing = (subjects[parent], crossings[parent]) if parent >= 0 else (-1, None)
            if subject < 0:
                if parent in owners and self.chains.edge(node).is_plumbing:
                    owners[node] = owners[parent]
                elif parent in owners:
                    crossing = self._crossing(owners[parent], node) or crossing
                is_whole, rows = self._traits(objects[node])
                if node in targets or (is_whole and self._is_new(objects[node])):
                    subject = node
                elif rows:
                    owners[node] = node
            subjects.append(subject)
            crossings.append(crossing)
        return subjects, crossings

    def _crossing(self, owner: int, child: int) -> Crossing | None:
        name = self.chains.edge(child).text.removeprefix(".")
        for row in self._traits(self.forest.objects[owner])[1]:
            if name in row.attributes or "*" in row.attributes:
                self.crossings.append(Crossing(owner, child, row))
                return self.crossings[-1]
        return None

    def _group(
        self, targets: list[int], subjects: list[int], crossings: list[Crossing | None]
    ) -> list[Claim]:
        under: dict[int, list[int]] = {}
        for target in targets:
            under.setdefault(subjects[target], []).append(target)
        claims: dict[tuple[str, str, bool], Claim] = {}
        for subject, members in under.items():
            kind, row, traces = self._kind(subject, members, crossings[subject])
            end = self._end_of_chain(subject, crossings[subject] if row else None)
            holder, holder_node = self.chains.holder(end)
            if row and not row.attributes:
                holder, holder_node = row.path, self.chains.roots[end]
            ignored = self.forest.levels[subject] == Level.IGNORED or self._is_ignored(holder, end)
            if (claim := claims.get((kind, holder, ignored))) is None:
                claim = claims[kind, holder, ignored] = Claim(kind, holder, holder_node, row, ignored)
            claim.subjects.setdefault(end, []).extend(members)
            claim.traces = max(claim.traces, traces)
        return list(claims.values())

    def _is_ignored(self, holder: str, end: int) -> bool:
        options = self._options
        lines = (holder, self.chains.line(end)) if options.globs else ()
        return bool(options.ignore) and options.ignores(fingerprint_of(holder), *lines)

    def _kind(
        self, subject: int, members: list[int], crossing: Crossing | None
    ) -> tuple[str, KnownHolder | None, int]:
        objects, level = self.forest.objects, self.forest.levels[subject]
        if level == Level.EXEMPT:
            return "exempt", None, 0
        if row := self.query.rows.get(id(objects[self.chains.roots[subject]])):
            return row.kind, row, 0
        if crossing is None:
            return "leak", None, 0
        row = crossing.row
        if row.variables_only and not any(weigh.noun(objects[member]) == "variable" for member in members):
            return "leak", None, 0
        if row is known.TRACES:
            function = objects[crossing.owner]
            traces = sum(map(self._is_new, functions.traces(function)))
            retraces = traces > 1 and not functions.is_library_function(function)
            return "leak" if retraces else row.kind, row, traces
        return row.kind, row, 0

    def _end_of_chain(self, subject: int, crossing: Crossing | None) -> int:
        """A chain ends at a long-lived function or graph too: their insides mean nothing to the user."""
        ends = (need("Function"), need("ConcreteFunction"), need("Graph")) if self._wholes else ()
        is_graph_part = weigh.is_symbolic(self.forest.objects[subject]) if ends else False
        if crossing is None and not is_graph_part:
            return subject
        if crossing is not None and not plain.is_a(self.forest.objects[crossing.owner], ends):
            return crossing.child
        return next(
            (n for n in self.chains.path(subject) if plain.is_a(self.forest.objects[n], ends)), subject
        )

    def is_shared(self, claim: Claim) -> bool:
        """Whether something besides the holder may lead to the claim's targets."""
        forest, targets, seen = self.forest, set(claim.targets()), {claim.holder_node}
        if claim.holder_node in claim.subjects:
            seen.clear()
        for node in targets:
            while node >= 0 and node not in seen:
                if forest.found[node] > 1 + (node in targets):  # the list of targets is one
                    return True
                seen.add(node)
                node = -1 if node == claim.holder_node else forest.parents[node]
        return False
