"""Shapes hold no tensor memory. One counts only if native code has forgotten a reference to it."""

from leakcheck.heap import safe_read
from leakcheck.heap.search import Forest
from leakcheck.tf import tracked


def counted(forest: Forest) -> list[int]:
    """Return the targets without the shapes whose references are all accounted for."""
    shapes = tracked().shapes
    return [
        n for n in forest.targets if forest.excess[n] > 0 or not safe_read.is_a(forest.objects[n], shapes)
    ]
