"""Picks, from a weighed tree, the branches that are holders: the containers and attributes where bytes pile up."""

import sys
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

from leakcheck.engine.holders.bounds import Bound, bound_of
from leakcheck.engine.holders.naming import full_name, is_users_instance
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host import hints as host_hints
from leakcheck.engine.host.python_holders import Owner, PythonHolder
from leakcheck.heap import _native, safe_read
from leakcheck.heap.chains import Chains, describe_with_arrays
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.collector import array_type, scanner
from leakcheck.heap.holder_table import KnownHolder
from leakcheck.heap.marks import Mark
from leakcheck.heap.search import Forest, Level
from leakcheck.heap.stacks import local_variables, module_of, outward
from leakcheck.meters._hooks import Paused
from leakcheck.reports.model import Finding, fingerprint_of
from leakcheck.tf import (
    HolderRules,
    describe,
    hints,
    is_eager_tensor,
    is_imported,
    is_library,
    is_python_or_framework,
    is_trace,
)
from leakcheck.unpatched import gc

_MANY_BRANCHES = 16  # a table in which so many entries grow is one holder, and not so many
_MINOR = 0.05  # a collection with less of its gain in new entries leaves the rest to the older ones that grow
_NEARLY_ALL = 0.9
_MOST_STEPS = 4  # below the holder, enough to show what an entry is made of
_MOST_TRACES = 4  # enough to show which argument differs
_SIDE_BRANCH = 0.2  # a second branch is shown if it has this share of the holder's gain
_SPREAD = 0.75  # a collection whose largest entry has less than this share of its bytes is where they pile up
_PLAIN = (str, bytes, bytearray, int, float, *safe_read.COLLECTIONS)


_Picked = tuple[int, PythonHolder]
"""A holder, and the node whose bytes it has."""


class BranchPicker(Own):
    """Goes down from each root for as long as the gain lies further down, in older containers or in attributes."""

    def __init__(
        self,
        forest: Forest,
        scales: _native.Scales,
        query: KnownQuery,
        least: int,
        growing: Collection[int],
        *,
        has_image: bool,
        is_new: Callable[[Any], bool],
        mark: Mark | None,
    ) -> None:
        """`mark` is the start of the test, if one run of a test is weighed."""
        self._forest, self._scales, self._query = forest, scales, query
        self._least, self._growing, self._has_image = least, growing, has_image
        self._chains = Chains(forest, query.names, describe_with_arrays(describe))
        self._rules = HolderRules(is_trace, set) if is_imported() else None
        self._is_made_by_test, self._mark = is_new, mark
        self._gains = scales.fresh
        if has_image:
            self._gains = [now - then for now, then in zip(scales.nbytes, scales.earlier, strict=True)]
        self._below: list[list[int]] = [[] for _ in forest.parents]
        self._tops: list[int] = []
        for node, parent in enumerate(forest.parents):
            is_top = parent < 0 or forest.levels[parent] != forest.levels[node]
            (self._tops if is_top else self._below[parent]).append(node)
        self._picked: dict[int, list[int]] = {}
        """The way down from each node that was picked."""

    def holders(self) -> list[_Picked]:
        own = _own_locals()
        found = (
            branch
            for top in self._tops
            if not self._is_in_flight(top, own)
            for branch in self._visit(top, top, None)
        )
        return [
            (node, holder) for node, holder in found if not holder.finding.holder.startswith("leakcheck.")
        ]

    def _is_in_flight(self, node: int, own_locals: set[int]) -> bool:
        """What only a running call refers to looks as if native code held it.

        The search's own arguments have lost that reference by now. The calls around it still have theirs.
        """
        forest = self._forest
        if forest.parents[node] >= 0 or not self._chains.is_native(node):
            return False
        # Leave out the argument and the forest's reference. The census scanner's list had one too.
        references = sys.getrefcount(forest.objects[node]) - 2 + (scanner() == "census")
        item = forest.objects[node]
        if type(item) is tuple:  # the forest may have a copy of it
            return any(safe_read.is_a(part, Own) for part in item[:3])
        if references < forest.found[node] + forest.excess[node]:
            return True
        if type(item) is types.MethodType:
            return safe_read.is_a(item.__self__, Paused)
        is_own = type(item) is types.FunctionType and str(item.__module__).startswith("leakcheck.")
        return is_own or type(item) is types.CellType or id(item) in own_locals

    def holder_of(self, node: int) -> int:
        """Return the nearest picked node at or above `node`, or -1."""
        while node >= 0 and node not in self._picked:
            node = self._forest.parents[node]
        return node

    def way_from(self, picked: int) -> Objects:
        """Return the objects from a holder down to an example of what it has gained."""
        way = Objects(self._forest.objects[node] for node in self._picked[picked])
        sequence: Any = next((base for base in (deque, list) if safe_read.is_a(way[0], base)), None)
        if len(way) == 1 and sequence is not None:  # a variable was the first to reach its newest item
            way.extend(islice(sequence.__reversed__(way[0]), 1))
        return way

    def _visit(self, node: int, shown: int, owner: int | None) -> Iterator[_Picked]:
        """`shown` is the last node that a chain shows. `owner` is that node if the table lists its attributes."""
        item, edge = self._forest.objects[node], self._chains.edge(node)
        children = [child for child in self._below[node] if not self._scales.is_example[child]]
        if not edge.is_plumbing:
            row = self._row_for(node, owner)
            if row is not None or self._is_holder(node, children):
                yield self._branch(node, [], row, owner)
                return
            shown, owner = node, node if self._rules and self._rules.traits(item)[1] else None
        elif type(item) is list and self._is_holder(node, children):  # the inside of a native queue
            yield self._branch(shown, [], None, None, weighed=node)
            return
        children = self._without_replacements(node, children)
        for child in children:
            yield from self._visit(child, shown, owner)
        if self._gains[node] - sum(self._gains[child] for child in children) >= self._least:
            yield self._branch(shown, children, None, None, weighed=node)

    def _without_replacements(self, node: int, children: list[int]) -> list[int]:
        """New items that left their collection no heavier took the place of older ones, as in a ring buffer."""
        gains, is_new = self._gains, self._forest.is_new
        added = {child for child in children if is_new[child] and self._chains.edge(child).is_item}
        others = [child for child in children if child not in added]
        net = gains[node] - sum(gains[child] for child in others)
        return others if self._has_image and 2 * net < sum(gains[child] for child in added) else children

    def _row_for(self, node: int, owner: int | None) -> KnownHolder | None:
        item = self._forest.objects[node]
        if self._forest.parents[node] < 0:
            return self._query.rows.get(id(item))
        if owner is None or self._rules is None:
            return None
        name = self._chains.edge(node).text.removeprefix(".")
        rows = self._rules.traits(self._forest.objects[owner])[1]
        return next((row for row in rows if name in row.attributes or "*" in row.attributes), None)

    def _is_holder(self, node: int, children: list[int]) -> bool:
        item, is_new = self._forest.objects[node], self._forest.is_new
        if not children or self._chains.is_sealed(node):
            return True
        if safe_read.length(item) is None:
            is_whole = is_new[node] or self._is_made_by_test(item)
            if self._is_composite(item):
                return is_whole or not self._rules.traits(item)[1]  # type: ignore[union-attr]
            entries = (child for child in children if self._chains.edge(child).is_item)
            added = (child for child in entries if is_new[child] or not self._has_image)
            return sum(self._gains[child] for child in added) >= self._least
        if id(item) in self._growing or len(children) >= _MANY_BRANCHES or not self._has_image:
            return True
        further_down = sum(self._gains[child] for child in children if not is_new[child])
        return self._gains[node] - further_down >= max(self._least, _MINOR * self._gains[node])

    def _is_composite(self, item: object) -> bool:
        rules = self._rules
        return rules is not None and (rules.traits(item)[0] or rules.ends_a_chain(item))

    def _way_down(self, node: int, left_out: Collection[int] = ()) -> list[int]:
        """Return the nodes from `node` along the branch that has most of the new bytes."""
        way, steps = [node], 0
        objects, fresh = self._forest.objects, self._scales.fresh
        while steps < _MOST_STEPS and not (len(way) > 1 and self._is_an_end(objects[way[-1]])):
            if not (children := [child for child in self._below[way[-1]] if child not in left_out]):
                break
            way.append(max(reversed(children), key=lambda child: (fresh[child], self._gains[child])))
            steps += not self._chains.edge(way[-1]).is_plumbing
        while len(way) > 1 and self._chains.edge(way[-1]).is_plumbing:
            way.pop()
        return way

    def _is_an_end(self, item: object) -> bool:
        return self._is_composite(item) or (self._rules is not None and describe(item) is not None)

    def _branch(
        self,
        node: int,
        left_out: list[int],
        row: KnownHolder | None,
        owner: int | None,
        weighed: int | None = None,
    ) -> _Picked:
        """Describe the holder `node`. The bytes are those of `weighed`, without its children in `left_out`."""
        forest, scales = self._forest, self._scales
        weighed = node if weighed is None else weighed
        nbytes, gain, fresh = (
            amounts[weighed] - sum(amounts[child] for child in left_out)
            for amounts in (scales.nbytes, self._gains, scales.fresh)
        )
        way = self._picked[weighed] = self._way_down(weighed, left_out)
        items = [forest.objects[step] for step in way]
        ends_here = self._is_composite(items[0]) or (row is not None and owner is not None)
        if row is not None and owner is not None and self._is_a_function(forest.objects[owner]):
            node = owner
        finding, bound = self._finding(node, node if ends_here else way[-1], way, row)
        in_older = self._gain_in_older_items(weighed)
        if bound is None and row is None and in_older >= _NEARLY_ALL * gain > 0:
            # A table that gains no entries is as bounded as the buffers in it.
            entry = next((step for step in way[1:] if self._chains.edge(step).is_item), None)
            if entry is not None and (bound := bound_of(self._chains, entry)):
                finding, in_older = bound.excusing(finding), 0
        has_graphs = any(map(self._is_composite, items)) or row is not None
        module = self._root_module(node)
        is_registry = row is None and module is not None and is_library(module)
        return weighed, PythonHolder(
            replace(finding, is_estimate=has_graphs, is_registry=is_registry),
            nbytes,
            gain,
            fresh,
            forest.is_new[weighed],
            is_exempt=forest.levels[node] == Level.EXEMPT,
            is_ignored=forest.levels[node] == Level.IGNORED,
            owner=self._owner(module, way[-1]),
            has_graphs=has_graphs,
            is_opaque=not all(safe_read.is_a(item, (*_PLAIN, array_type() or str)) for item in items),
            addresses={scales.addresses[weighed]},
            bound=bound,
            gain_in_older=in_older,
            array_bytes=scales.nbytes[way[-1]] * safe_read.is_a(items[-1], array_type() or ()),
        )

    def _gain_in_older_items(self, node: int) -> int:
        return sum(
            self._gains[child] if self._chains.edge(child).is_item else self._gain_in_older_items(child)
            for child in self._below[node]
            if self._has_image and not self._forest.is_new[child]
        )

    def _owner(self, module: str | None, end: int) -> Owner:
        objects = self._forest.objects
        if any(is_users_instance(objects[step]) for step in self._chains.path(end)[1:]):
            return "user"
        if module is not None and not is_library(module):
            return "user"
        return "runtime" if module is None or is_python_or_framework(module) else "package"

    def _is_a_function(self, item: object) -> bool:
        return self._rules is not None and self._rules.ends_a_chain(item)

    def _root_module(self, node: int) -> str | None:
        """Return the module that the chain starts in, or None if it starts in native code."""
        root = self._chains.roots[node]
        item = self._forest.objects[root]
        if type(item) is types.FrameType:
            return module_of(item)
        if id(item) in self._query.names:
            return "__main__"  # a fixture, or globals outside any module
        if self._chains.is_native(root):
            return None
        restarts = [step for step in self._chains.path(node) if self._chains.edge(step).restarts]
        namespace = self._forest.objects[restarts[-1]] if restarts else safe_read.attributes(item)
        return safe_read.module_name(namespace or {})

    def _finding(
        self, node: int, end: int, way: list[int], row: KnownHolder | None
    ) -> tuple[Finding, Bound | None]:
        chains, objects = self._chains, self._forest.objects
        holder = row.path if row is not None and not row.attributes else full_name(chains, node)
        aliases = {fingerprint_of(chains.holder(end)[0])} - {fingerprint_of(holder)}
        container = self._container_on(way) if end != node or safe_read.length(objects[node]) else node
        finding = Finding(
            "leak",
            holder,
            fingerprint_of(holder),
            chains.chain(end),
            aliases=tuple(aliases),
            is_appended=chains.enters_a_sequence(end),
            branches=self._side_branches(way) if end != node else (),
            **chains.mark(end, container),
        )
        if row is not None:
            return self._as_known(finding, row, objects[node]), None
        entry = next((objects[step] for step in way if self._forest.parents[step] == container), None)
        if finding.length is not None:
            finding = replace(finding, count=finding.length, objects=((_noun(entry), finding.length),))
        if (bound := bound_of(chains, container)) is None:
            return replace(finding, hint=host_hints.for_holder(chains, container, end)), None
        # A full lru_cache uses its oldest link again, so only a deque's items tell their age.
        if safe_read.is_a(objects[container], deque) and self._is_older_than_the_test(entry):
            return bound.outgrown(finding), None
        return bound.excusing(finding), bound

    def _is_older_than_the_test(self, item: object) -> bool:
        """A mark knows only the objects that the collector tracks."""
        if self._mark is None or not gc.is_tracked(item):
            return False
        return not any(new is item for new in self._mark.new_objects((type(item),)))

    def _as_known(self, finding: Finding, row: KnownHolder, item: object) -> Finding:
        excuse = (
            self._rules.excuse(row, item, None, []) if self._rules and self._is_a_function(item) else None
        )
        if excuse is None or not excuse.traces:
            return replace(finding, kind=row.kind, hint=hints.for_known_holder(row, "library", 0))
        latest = excuse.traces[-_MOST_TRACES:]
        return replace(
            finding,
            kind="library" if len(excuse.traces) > 1 and excuse.kind != "leak" else "first-use",
            count=len(excuse.traces),
            objects=(("graph", len(excuse.traces)),),
            traces=latest,
            notes=tuple(trace.note for trace in latest),
            hint=hints.for_known_holder(row, "leak", len(excuse.traces)),
        )

    def _container_on(self, way: list[int]) -> int:
        """With an image it is the holder. Without, it is the first collection in which the bytes are spread out."""
        fresh, objects, chains = self._scales.fresh, self._forest.objects, self._chains
        shown = [node for node in way if not chains.edge(node).is_plumbing] or way
        if self._has_image or chains.is_sealed(way[0]):
            return shown[0] if way[0] == shown[0] else self._forest.parents[way[0]]
        pairs = pairwise(way)
        spread = (
            node
            for node, child in pairs
            if node in shown
            and safe_read.length(objects[node])
            and fresh[child] < _SPREAD * fresh[node]
            and not _is_a_record(objects[node])
        )
        return next(spread, shown[0])

    def _side_branches(self, way: list[int]) -> tuple[Any, ...]:
        """Return the chains to the other fields of a record that have many of its bytes."""
        fresh, found = self._scales.fresh, []
        for node, taken in pairwise(way[1:]):
            if (
                safe_read.length(item := self._forest.objects[node]) is None
                or _is_a_record(item)
                or self._chains.edge(node).is_plumbing
            ):
                others = (
                    c for c in self._below[node] if c != taken and fresh[c] >= _SIDE_BRANCH * fresh[node] > 0
                )
                found += [self._chains.chain(self._way_down(child)[-1]) for child in others]
        return tuple(found)


def _own_locals() -> set[int]:
    frames = (
        frame for frame in outward(sys._getframe(1)) if module_of(frame).startswith("leakcheck.engine.")
    )
    return {id(safe_read.unwrap_cell(value)) for frame in frames for value in local_variables(frame).values()}


def _is_a_record(item: object) -> bool:
    """Whether it is a small tuple or dict of fields, and not a collection that is added to."""
    return safe_read.is_a(item, (tuple, dict)) and (safe_read.length(item) or 0) < _MANY_BRANCHES


def _noun(entry: object) -> str:
    if safe_read.is_a(entry, array_type() or ()):
        return "array"
    return "tensor" if is_imported() and is_eager_tensor(entry) else "item"
