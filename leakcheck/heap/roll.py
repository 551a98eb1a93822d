"""The live instances of classes that seldom get a new one, without listing the heap each time."""

import sys

from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.collector import instances
from leakcheck.heap.weakset import WeakObjects

_latest: dict[tuple[int, ...], tuple[list[int], WeakObjects]] = {}


def rare_instances(types: tuple[type, ...]) -> Objects:
    """Each instance refers to its class. So while none has died and the counts stand, there is no new one."""
    if not types:
        return Objects()
    key, counts = tuple(map(id, types)), _reference_counts(types)
    if (known := _latest.get(key)) and known[0] == counts and len(found := known[1].alive()) == len(known[1]):
        return found
    found = instances(types)
    if len(weak := WeakObjects(found)) == len(found):
        _latest[key] = counts, weak
    return found


def _reference_counts(types: tuple[type, ...]) -> list[int]:
    family = list(types)
    for cls in family:
        family += type.__subclasses__(cls)
    return [sys.getrefcount(cls) for cls in family]
