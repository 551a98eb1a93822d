"""Turns the paths of a search into chains and holder names."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.collector import array_type
from leakcheck.heap.edges import LRU_CACHE, SEQUENCES, Edge, edges_from, unnamed
from leakcheck.heap.search import Forest, Level
from leakcheck.heap.stacks import module_of, outward, thread_name
from leakcheck.reports.model import Chain, Link

_HEAD, _TAIL = 24, 8
"""The nodes kept at each end of a longer path."""

_GAP = -1


class Chains(Own):
    """Edges are named on demand and once per parent, so the cost follows what is shown, not what was found."""

    def __init__(self, forest: Forest, names: dict[int, str], describe: Callable[[Any], str | None]) -> None:
        """`names` names roots by id. `describe` may say more about an object than its type's name."""
        self.forest = forest
        self._names = names
        self._describe = describe
        self._edges: dict[int, Edge] = {}
        self._paths: dict[int, list[int]] = {}
        self._shown: dict[int, list[tuple[int, str, bool]]] = {}
        self._children: dict[int, list[int]] = {}
        self._depths: list[int] = []
        self._heads: list[int] = []
        self.roots: list[int] = []
        """The root above each node."""
        for node, parent in enumerate(forest.parents):
            depth = 0 if parent < 0 else self._depths[parent] + 1
            self._depths.append(depth)
            self._heads.append(node if depth < _HEAD else self._heads[parent])
            self.roots.append(node if parent < 0 else self.roots[parent])
            self._children.setdefault(parent, []).append(node)

    def is_native(self, root: int) -> bool:
        """Whether only native code, or a cycle that cannot be collected, holds a root."""
        item = self.forest.objects[root]
        if id(item) in self._names or safe_read.is_a(item, types.ModuleType):
            return False
        return type(item) is not types.FrameType or thread_name(item) is None

    def is_on_this_thread(self, frame_node: int) -> bool:
        return any(frame is self.forest.objects[frame_node] for frame in outward(sys._getframe()))

    def path(self, node: int) -> list[int]:
        """Return the nodes from the root down to `node`, without the middle of a long path."""
        path = self._path(node)
        return path if self._depths[node] < _HEAD else [step for step in path if step != _GAP]

    def _path(self, node: int) -> list[int]:
        if node not in self._paths:
            self._paths[node] = self._climb(node)
        return self._paths[node]

    def _climb(self, node: int) -> list[int]:
        upward: list[int] = []
        parents, is_long = self.forest.parents, self._depths[node] > _HEAD + _TAIL
        while node >= 0:
            if is_long and len(upward) == _TAIL:
                upward.append(_GAP)
                node = self._heads[node]
            upward.append(node)
            node = parents[node]
        return upward[::-1]

    def edge(self, node: int) -> Edge:
        """Return the edge that arrives at `node`."""
        if node not in self._edges:
            parent = self.forest.parents[node]
            if parent < 0:
                self._edges[node] = self._root_edge(node)
            else:
                self._name_children(parent)
        return self._edges[node]

    def _name_children(self, parent: int) -> None:
        objects, parents = self.forest.objects, self.forest.parents
        above = parents[parent]
        further = parents[above] if above >= 0 else -1
        waiting = {id(objects[child]): child for child in self._children[parent]}
        for child, edge in edges_from(
            objects[parent],
            objects[above] if above >= 0 else safe_read.MISSING,
            objects[further] if further >= 0 else safe_read.MISSING,
            set(waiting),
        ):
            if id(child) in waiting:
                self._edges[waiting.pop(id(child))] = edge
                if not waiting:
                    break
        for node in waiting.values():
            self._edges[node] = unnamed(objects[parent], objects[node])

    def _root_edge(self, root: int) -> Edge:
        item = self.forest.objects[root]
        if id(item) in self._names:
            return Edge(self._names[id(item)], is_plumbing=type(item) is dict and "__builtins__" in item)
        if safe_read.is_a(item, types.ModuleType):
            return Edge(safe_read.module_name(safe_read.attributes(item) or {}), is_plumbing=True)
        if not self.is_native(root):
            return Edge(f"{module_of(item)}.{safe_read.shorten(item.f_code.co_name)}()")
        is_garbage = self.forest.levels[root] == Level.NEVER
        return Edge(f"<{'uncollectable' if is_garbage else 'native'} {safe_read.describe(item)}>")

    def target(self, node: int) -> str:
        """Return what `node` is."""
        item = self.forest.objects[node]
        is_root = self.forest.parents[node] < 0
        if not is_root and (type(item) is list or type(item) is dict):
            return type(item).__name__
        if type(item) is types.FrameType:
            thread = thread_name(item)
            where = "" if thread is None else f", running in thread {safe_read.key_text(thread)}"
            return f"frame of {safe_read.shorten(item.f_code.co_name)}(){where}"
        text = self._describe(item) or safe_read.describe(item)
        if is_root and (excess := self.forest.excess[node]) > 0 and self.is_native(node):
            unaccounted = f"{excess} reference{'s' * (excess > 1)} unaccounted for"
            return unaccounted if text == safe_read.describe(item) else f"{text}, {unaccounted}"
        return text

    def steps(self, node: int) -> list[tuple[int, str, bool]]:
        """Return (node, text, is_item) for each step that is shown."""
        if node in self._shown:
            return self._shown[node]
        steps: list[tuple[int, str, bool]] = []
        text, is_item = "", False
        for step in self._path(node):
            if step == _GAP:
                steps.append((_GAP, "...", True))
                continue
            words, to_item, is_plumbing, restarts = self._edges.get(step) or self.edge(step)
            if restarts:
                steps, text, is_item = [], "", False
            text, is_item = text + words, is_item or to_item
            if step == node or not is_plumbing:
                steps.append((step, text or ".__dict__", is_item))
                text, is_item = "", False
        self._shown[node] = steps
        return steps

    def line(self, node: int) -> str:
        """Return the one-line form of the chain to `node`."""
        return "".join(text for _, text, _ in self.steps(node))

    def chain(self, node: int) -> Chain:
        skipped = self._depths[node] + 1 - _HEAD - _TAIL
        return Chain(
            [
                Link(text, f"{skipped} more steps" if step == _GAP else self.target(step))
                for step, text, _ in self.steps(node)
            ]
        )

    def holder(self, node: int) -> tuple[str, int]:
        """Return the name of the holder of `node`, and the holder's own node.

        The name ends at the first collection, and at an object whose insides are not the user's.
        """
        name, last = "", node
        for step, text, is_item in self.steps(node):
            if is_item:
                break
            name, last = name + text, step
            if self.is_sealed(step):
                break
        return name, last

    def is_sealed(self, node: int) -> bool:
        """Whether the insides of `node` are not the user's, as those of a mock or an exception are."""
        return self.forest.parents[node] >= 0 and safe_read.is_a(self.forest.objects[node], self._sealed)

    def mark(self, end: int, container: int) -> dict[str, Any]:
        """Return the fields of a finding that point at `container` on the chain to `end`, if it is shown there."""
        shown = [step for step, _, _ in self.steps(end)]
        if container not in shown:
            return {}
        return {
            "grows_at": shown.index(container),
            "length": safe_read.length(self.forest.objects[container]),
        }

    def continued(self, node: int, path: Objects) -> Chain:
        """Return the chain to `node`, and on along `path`, which starts with the object of `node`."""
        longer, nodes = Forest(), self.path(node)
        longer.objects = Objects([*(self.forest.objects[step] for step in nodes), *path[1:]])
        longer.parents = list(range(-1, len(longer.objects) - 1))
        longer.levels, longer.excess = [self.forest.levels[nodes[0]]], [self.forest.excess[nodes[0]]]
        return Chains(longer, self._names, describe_with_arrays(self._describe)).chain(
            len(longer.objects) - 1
        )

    def enters_a_sequence(self, node: int) -> bool:
        """Whether the path to `node` leaves its holder by the index of a list, tuple or deque."""
        holder = self.holder(node)[1]
        return holder != node and safe_read.is_a(self.forest.objects[holder], SEQUENCES)

    @functools.cached_property
    def _sealed(self) -> tuple[type, ...]:
        mocks = safe_read.loaded_types("unittest.mock.NonCallableMock", "mock.mock.NonCallableMock")
        return (BaseException, types.TracebackType, types.GeneratorType, LRU_CACHE, *mocks)


def chain_along(path: Objects, name: str, describe: Callable[[Any], str | None]) -> Chain:
    """Return the chain through these objects. Each refers to the next, and the first is called `name`."""
    forest = Forest()
    forest.objects, forest.parents = path, list(range(-1, len(path) - 1))
    forest.levels, forest.excess = [Level.HELD], [0]
    return Chains(forest, {id(path[0]): name}, describe).chain(len(path) - 1)


def describe_with_arrays(describe: Callable[[Any], str | None]) -> Callable[[Any], str | None]:
    """Return a `describe` that also gives a NumPy array's type and shape."""

    def described(item: Any) -> str | None:
        if (array := array_type()) is None or not safe_read.is_a(item, array):
            return describe(item)
        dtype, shape = (vars(array)[name].__get__(item) for name in ("dtype", "shape"))
        return f"{safe_read.type_name(item)} {dtype.name}[{safe_read.shorten(','.join(map(str, shape)))}]"

    return described
