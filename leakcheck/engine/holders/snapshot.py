"""Who holds the live tensors, variables and graphs at one moment, for a census or a sample of a long run.

A search of the whole heap spends nearly all its time in libraries' modules. So a snapshot looks near the
program first, from its own modules and the running functions. It searches further only on request, and only
for the rest.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

from leakcheck.engine.holders.bounds import Bound, bound_of
from leakcheck.engine.holders.excusing import past_excuses
from leakcheck.engine.holders.findings import FindingBuilder
from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.engine.holders.naming import full_name, is_library_frame
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.holders.tape_holders import TapeContents, contents_of_tapes
from leakcheck.engine.options import Options
from leakcheck.heap import collector, safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.search import Forest, Level, Scope, search
from leakcheck.heap.stacks import module_of
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.model import Finding, fingerprint_of
from leakcheck.tf import (
    is_empty_default_graph,
    is_framework,
    is_trace,
    library_fence,
    op_count,
    row_by_name,
    size_of,
)


class Holder(NamedTuple):
    """What a holder is known by from one snapshot to the next."""

    name: str
    ignored: bool


class Holding(NamedTuple):
    """All that one holder keeps."""

    finding: Finding
    """Of the kind that it would have if it grew."""
    ops: int
    """The ops in its graphs."""
    is_fresh: bool
    """Whether its chain leads to something made since the last snapshot."""
    in_user_code: bool
    """Whether every snapshot sees it, and not only those that search the whole heap."""
    bound: Bound | None = None
    is_made_by_each_call: bool = False
    """Whether it is a local model or dataset, or a local of a library, and not a tensor that is added to."""
    is_known: bool = False
    """Whether its chain and hint are those of a known holder, such as a model's optimizer."""


class _Part(NamedTuple):
    """One search of a snapshot, with the objects that it found."""

    forest: Forest
    query: KnownQuery
    targets: list[int]
    in_user_code: bool


class Snapshot(Own):
    """It keeps every object alive, so drop it at once. It collects nothing, and any thread may take it."""

    def __init__(
        self,
        options: Options,
        objects: Objects,
        ended_frames: Objects | None = None,
        growing: Collection[int] | None = None,
    ) -> None:
        """`ended_frames` are those that an exception has left. They count as still running.

        In a long run, `growing` has the ids of the containers that are known to grow. Each is a holder of its own.
        """
        self._growing = growing
        self._aliases: dict[str, str] = {}
        self._options = options
        self._parts: list[_Part] = []
        self.members: dict[Holder, set[int]] = {}
        """The ids of each holder's objects, once `holdings` has been called."""
        self._recorded: list[tuple[TapeContents, Objects]] = []
        self.rest = objects
        """Those of `objects` that have no holder yet: garbage, and what libraries or native code keep."""
        self._search_user_code(Objects())
        if ended_frames:
            self._search_user_code(ended_frames)

    def _search_user_code(self, frames: Objects) -> None:
        query = KnownQuery().add_known_holders(whole_heap=False)
        for frame in frames:
            query.add_root(
                frame, Level.HELD, f"{module_of(frame)}.{safe_read.shorten(frame.f_code.co_name)}()"
            )
        query.fence = library_fence()
        forest = self._search(self.rest, query, Scope.REACHABLE)
        levels = forest.levels
        self._parts.append(_Part(forest, query, [n for n in forest.targets if levels[n] == Level.HELD], True))
        self.rest = Objects(forest.objects[n] for n in forest.targets if levels[n] != Level.HELD)

    def _search(self, objects: Objects, query: KnownQuery, scope: Scope) -> Forest:
        """The objects of an ignored holder are left for a search of the whole heap."""

        def group(_: object = None) -> Grouping:
            forest = search(objects, query, scope)
            held = [node for node in forest.targets if forest.levels[node] == Level.HELD]
            return self._attribute(_Part(forest, query, held, False), lambda item: False)

        if self._options.ignore:  # by the shortest paths, whose names `ignore` may have
            past_excuses(group(), group, known=False)
        query.frames_last = None if self._growing is None else is_library_frame
        return search(objects, query, scope)

    def search_whole_heap(self) -> None:
        found = self._attribute_anywhere(self.rest)
        recorded = contents_of_tapes(found, lambda tapes: self._attribute_anywhere(tapes, garbage_too=True))
        self._recorded = [(entry, found.forest.objects) for entry in recorded if not entry.is_garbage()]
        taken = {node for entry in recorded for node in entry.targets}
        targets = [node for node in found.targets if node not in taken]
        self._parts.append(_Part(found.forest, found.query, targets, False))

    def _attribute_anywhere(self, objects: Objects, *, garbage_too: bool = False) -> Grouping:
        query = KnownQuery().add_known_holders(whole_heap=True)
        forest = self._search(objects, query, Scope.WHOLE)
        roots, arrays = Chains(forest, query.names, lambda item: None).roots, collector.array_type() or ()
        # Garbage is left out, except for a cycle through an array, which is never freed.
        alive = [
            node
            for node in forest.targets
            if garbage_too
            or forest.levels[node] != Level.NEVER
            or safe_read.is_a(forest.objects[roots[node]], arrays)
        ]
        return self._attribute(_Part(forest, query, alive, False), lambda item: True)

    def _attribute(self, part: _Part, is_new: Callable[[Any], bool]) -> Grouping:
        return Grouping(part.forest, part.query, self._options, is_new, part.targets, counts_all=False)

    def holdings(self, seen: WeakObjects) -> dict[Holder, Holding]:
        """`seen` is what the last snapshot had. A chain runs through an old model to what is new in it."""

        def is_new(item: object) -> bool:
            return item not in seen or is_trace(item)  # so that a hint gives the total of traces

        builder = FindingBuilder(warmed=True)
        result: dict[Holder, Holding] = {}
        for part in self._parts:
            found = self._attribute(part, is_new)
            by_holder: dict[Holder, list[HolderGroup]] = {}
            for group in self._split(found):
                if row := row_by_name(group.holder):
                    group.row, group.kind, group.holder = row, row.kind, row.path
                by_holder.setdefault(Holder(group.holder, group.ignored), []).append(group)
            for holder, groups in by_holder.items():
                if holder not in result:
                    holding = _holding(found, groups, seen, builder, in_user_code=part.in_user_code)
                    aliases = tuple(filter(None, [self._aliases.get(holder.name)]))
                    result[holder] = holding._replace(finding=replace(holding.finding, aliases=aliases))
                    self.members[holder] = {id(found.forest.objects[n]) for c in groups for n in c.targets()}
        for holder, finding in self.on_tapes(builder):
            result[holder] = Holding(finding, 0, is_fresh=True, in_user_code=False)
        return result

    def _split(self, found: Grouping) -> Iterator[HolderGroup]:
        """Yield the groups, with one for each growing container that lies deeper than a holder's name goes."""
        chains, objects, growing = found.chains, found.forest.objects, self._growing or ()
        for group in found.groups:
            by_container = {group.holder_node: group.chain_ends}
            if growing and group.row is None and id(objects[group.holder_node]) not in growing:
                by_container = {}
                for end, nodes in group.chain_ends.items():
                    inside = (
                        node
                        for node in chains.path(end)[:-1]
                        if node > group.holder_node and id(objects[node]) in growing
                    )
                    by_container.setdefault(next(inside, group.holder_node), {})[end] = nodes
            for node, ends in by_container.items():
                if group.row is not None or (name := full_name(chains, node)) == group.holder:
                    yield replace(group, chain_ends=ends)
                else:
                    self._aliases[name] = group.fingerprint
                    ignored = group.ignored or self._options.ignores(fingerprint_of(name), name)
                    yield replace(group, holder=name, holder_node=node, chain_ends=ends, ignored=ignored)

    def others(self, taken: Collection[Holder]) -> Iterator[tuple[Holder, Finding]]:
        """Yield what the holders not `taken` keep, with a model as one whole. Call `holdings` first."""
        skipped = {member for holder in taken for member in self.members.get(holder, ())}
        builder = FindingBuilder()
        for part in self._parts:
            objects = part.forest.objects
            targets = [node for node in part.targets if id(objects[node]) not in skipped]
            found = self._attribute(part._replace(targets=targets), lambda item: True)
            groups = [
                g for g in found.groups if not all(is_empty_default_graph(objects[n]) for n in g.targets())
            ]
            for group in groups:  # its container also has what a growing holder inside it keeps
                if any(holder.name.startswith(group.holder) for holder in taken):
                    group.kind = "live"
            for group, finding in builder.findings(found, groups).items():
                yield Holder(group.holder, group.ignored), finding
        yield from (pair for pair in self.on_tapes(builder) if pair[0] not in taken)

    def on_tapes(self, builder: FindingBuilder) -> Iterator[tuple[Holder, Finding]]:
        """Yield what each GradientTape keeps, after a search of the whole heap."""
        for entry, objects in self._recorded:
            yield Holder(entry.group.holder, entry.group.ignored), entry.finding(objects, builder)


def _holding(
    found: Grouping,
    groups: list[HolderGroup],
    seen: WeakObjects,
    builder: FindingBuilder,
    *,
    in_user_code: bool,
) -> Holding:
    objects = found.forest.objects
    members = Objects(objects[node] for group in groups for node in group.targets())
    ops = {node: n for group in groups for node in group.targets() if (n := op_count(objects[node]))}
    shown = {id(objects[node]) for group in groups for node in group.chain_ends}
    total = builder.weigh("leak", groups[0].holder, members, shown)

    # The chain and the hint should show what is being added, not the largest thing that was always there.
    chain_ends = [(group, end, nodes) for group in groups for end, nodes in group.chain_ends.items()]
    fresh = [entry for entry in chain_ends if any(objects[node] not in seen for node in entry[2])]
    growable = [(group, node, list[int]()) for group in groups for node in group.targets() if node in ops]
    # A model that one sample met half built looks long-lived in the next, but its slots are not what piles up.
    unknown = [entry for entry in fresh if entry[0].row is None]
    group, end, nodes = (unknown or fresh or growable or chain_ends)[-1]
    example = replace(group, chain_ends={end: nodes})
    told = FindingBuilder(warmed=True).finding(found, example, end)
    mark = found.chains.mark(end, group.holder_node) if group.holder_node != end else {}
    finding = replace(total, kind=told.kind, chain=told.chain, hint=told.hint, traces=told.traces, **mark)
    root = objects[found.chains.roots[end]]
    is_local = type(root) is FrameType and (is_framework(module_of(root)) or not size_of(objects[end])[0])
    return Holding(
        finding,
        sum(ops.values()),
        bool(fresh),
        in_user_code,
        bound_of(found.chains, group.holder_node),
        is_local,
        group.row is not None,
    )
