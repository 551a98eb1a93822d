import types

from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Fence, Level, Query, Scope, search

STATE = types.SimpleNamespace()


def level_behind(fenced):
    query = Query()
    query.fence = Fence(fenced)
    query.frame_level = lambda frame: Level.NEVER
    forest = search(Objects(STATE.inner), query, Scope.REACHABLE)
    return forest.levels[forest.targets[0]]


def test_no_path_passes_a_fence():
    STATE.inner = [[]]
    assert (level_behind([]), level_behind([STATE.inner])) == (Level.HELD, Level.NEVER)
