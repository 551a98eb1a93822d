"""The cycles in some garbage. It may be studied during a collection, while it is still whole."""

from collections.abc import Iterable, Iterator

from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.unpatched import gc


class GarbageGraph(Own):
    """The references among some objects. Nodes are indexes into `objects`."""

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.nodes = nodes = {id(item): node for node, item in enumerate(objects)}
        self._edges = [
            [nodes[id(to)] for to in gc.get_referents(item) if id(to) in nodes] for item in objects
        ]

    def knots(self) -> Iterator[list[int]]:
        """Yield each largest set of nodes that all lead to one another, before any that leads to it."""
        edges, done = self._edges, len(self._edges) + 1
        lowest, pending = [0] * len(edges), list[int]()
        for start in range(len(edges)):
            if lowest[start]:
                continue
            pending.append(start)
            lowest[start], trail = 1, [(start, 1, iter(edges[start]))]
            while trail:
                node, place, onward = trail[-1]
                if (fresh := next((to for to in onward if not lowest[to]), None)) is not None:
                    pending.append(fresh)
                    lowest[fresh] = len(pending)
                    trail.append((fresh, len(pending), iter(edges[fresh])))
                    continue
                trail.pop()
                lowest[node] = min([place, *(lowest[to] for to in edges[node])])
                if lowest[node] == place:
                    knot, pending[place - 1 :] = pending[place - 1 :], []
                    for member in knot:
                        lowest[member] = done
                    if len(knot) > 1 or node in edges[node]:
                        yield knot

    def claim(self, starts: Iterable[int], claimed: set[int]) -> list[int]:
        """Return the nodes that `starts` lead to and that are not yet `claimed`, and add them there."""
        found = [node for node in starts if node not in claimed]
        claimed.update(found)
        for node in found:
            fresh = [to for to in dict.fromkeys(self._edges[node]) if to not in claimed]
            claimed.update(fresh)
            found += fresh
        return found

    def path(self, start: int, end: int) -> Objects:
        """Return the objects on a shortest path, with both ends, or nothing if there is none."""
        before, waiting = {start: -1}, [start]
        for node in waiting:
            if node == end:
                backward = Objects()
                while node >= 0:
                    backward.append(self.objects[node])
                    node = before[node]
                return Objects(reversed(backward))
            fresh = [to for to in self._edges[node] if to not in before]
            before.update(dict.fromkeys(fresh, node))
            waiting += dict.fromkeys(fresh)
        return Objects()

    def next_in(self, node: int, knot: Iterable[int]) -> int:
        """Return a node of `knot` that `node` refers to."""
        members = set(knot)
        return next(to for to in self._edges[node] if to in members)
