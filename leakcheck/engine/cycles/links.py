"""Picks the link that names a cycle, and says whose it is and how to break it."""

import types
from collections.abc import Iterator
from typing import Literal, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.edges import edges_from
from leakcheck.heap.garbage import GarbageGraph
from leakcheck.tf import Origin, framework_bases, is_named_by, origin_of, tracked

_ATTRIBUTE = "Make {} a weak reference (weakref.ref or weakref.WeakMethod), or delete it when it has served."
_LOCAL = (
    "A frame and its own local lead to each other, as with a stored exception. Delete {} before the return."
)
_CLOSURE = (
    "This inner function leads back to itself. Move it to the module's level, and pass it what it needs."
)
_CLASS = "Only the collector frees a class. Define it at the module's level, and pass it what it needs."
_CONTAINER = "It leads back to itself. Empty it when it has served."
_LIBRARY = (
    "The cycle is the library's. Build such objects once, or call gc.collect() after you drop a large one."
)


class CycleLink(NamedTuple):
    """A reference in a cycle, from the node `owner` to the node `child`. Links sort best first."""

    kind: Literal["cycle", "library"]
    origin: str
    edge: str
    hint: str
    owner: int
    child: int = -1
    """-1 where any reference of the owner's will do."""

    @property
    def holder(self) -> str:
        return f"<cycle {self.origin}{self.edge}>"


class LinkFinder:
    """The choice goes by names alone, so it is the same whichever object the collector lists first."""

    def __init__(self, graph: GarbageGraph) -> None:
        self._graph = graph
        self._composites = tracked().composites
        self._types: dict[int, tuple[Origin, list[type]]] = {}

    def link_of(self, knot: list[int]) -> CycleLink:
        objects = self._graph.objects
        inside = {id(objects[node]) for node in knot}
        if own := min((link for node in knot for link in self._own_links(node, inside)), default=None):
            return own
        if library := min(self._library_parts(knot), default=None):
            return CycleLink("library", library[1], "", _LIBRARY, library[2])
        origin, node = min((str(origin_of(objects[node])), node) for node in knot)
        return CycleLink("cycle", origin, "", _CONTAINER, node)

    def _about(self, item: object) -> tuple[Origin, list[type]]:
        """Return its origin, and the framework's classes that it is an instance of."""
        if safe_read.is_a(item, _WITH_CODE):
            return origin_of(item), []
        if (known := self._types.get(id(type(item)))) is None:
            known = self._types[id(type(item))] = origin_of(item), framework_bases(type(item))
        return known

    def _own_links(self, node: int, inside: set[int]) -> Iterator[CycleLink]:
        """Yield the references that the user's code has put from `node` to an object `inside` its cycle."""
        item = self._graph.objects[node]
        origin, bases = self._about(item)
        is_users = origin.author == "user"
        if not (is_users or (bases and safe_read.is_a(item, self._composites))):
            return
        if safe_read.is_a(item, (type, types.FunctionType)):
            yield CycleLink(
                "cycle", str(origin), "", _CLASS if safe_read.is_a(item, type) else _CLOSURE, node
            )
            return
        for child, edge in edges_from(item, safe_read.MISSING, safe_read.MISSING, inside):
            name = edge.text.removeprefix(".")
            if id(child) not in inside or not name or name == "__class__":
                continue
            # A library also sets private attributes from outside the class.
            if bases and (edge.is_item or is_named_by(bases, name) or (name[0] == "_" and not is_users)):
                continue
            if edge.is_item:
                text, hint = "", _CONTAINER
            elif name.startswith("<local "):
                text, hint = edge.text, _LOCAL.format(name.removeprefix("<local ")[:-1])
            else:
                text, hint = edge.text, _ATTRIBUTE.format(edge.text)
            yield CycleLink("cycle", str(origin), text, hint, node, self._graph.nodes[id(child)])

    def _library_parts(self, knot: list[int]) -> Iterator[tuple[int, str, int]]:
        """Yield a rank, a name and the node. A layer or function says more than one of its parts."""
        for node in knot:
            origin, bases = self._about(item := self._graph.objects[node])
            if bases:
                yield int(not safe_read.is_a(item, self._composites)), str(self._about(bases[0])[0]), node
            elif origin.author == "framework":
                yield 2, str(origin), node


_WITH_CODE = (
    type,
    types.FunctionType,
    types.FrameType,
    types.GeneratorType,
    types.CoroutineType,
    types.AsyncGeneratorType,
)
