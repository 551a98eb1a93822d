"""Seeded random heaps, and exact oracles for the marks and the path search. Nothing here needs TensorFlow.

usage: random_heaps.py {marks,search,near} FIRST_SEED END_SEED
"""

import collections
import ctypes
import gc
import itertools
import random
import sys
import threading
import types
import weakref

import numpy as np

from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Guide, Level, Query, Scope, search
from leakcheck.heap.trails import RecentTrails, Trail, guides_along

_serials = itertools.count()
KEPT = []
ROOTS = []
PROVED = []  # the share of targets that each NEAR search proved


class Token:
    """Stands for a tensor. Its serial number says exactly when it was made."""

    def __init__(self):
        self.serial = next(_serials)


class Box:
    pass


class Resurrects:
    def __del__(self):
        KEPT.append(self)


class AllocatesWhenFreed:
    def __del__(self):
        KEPT.append(Token())


def _in_cycle(kind):
    node = kind()
    node.me, node.token = node, Token()
    return node


def _allocating_callback(phase, info):
    KEPT.append(Token())


def _act(rng, depth=0):
    """Do one random thing to the heap."""
    roll = rng.randrange(16)
    if roll < 3:
        KEPT.append(rng.choice([Token, lambda: [Token()], lambda: (Token(),), lambda: {"t": Token()}])())
    elif roll < 6 and KEPT:
        del KEPT[rng.randrange(len(KEPT))]
    elif roll < 8:
        node = _in_cycle(rng.choice([Box, Box, Resurrects, AllocatesWhenFreed]))
        if rng.random() < 0.5:
            KEPT.append(node)
    elif roll == 8:
        KEPT.append(owner := _in_cycle(Box))
        weakref.finalize(owner, len, [_in_cycle(Box)])
    elif roll == 9:
        gc.collect(rng.randrange(3))
    elif roll == 10:
        [[] for _ in range(rng.randrange(2000))]  # sets automatic collections off
    elif roll == 11 and depth == 0:
        seeds = [rng.random() for _ in range(2)]
        threads = [threading.Thread(target=_busy, args=(random.Random(seed),)) for seed in seeds]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    elif roll == 12 and depth == 0:
        gc.callbacks.insert(rng.randrange(len(gc.callbacks) + 1), _allocating_callback)
        gc.collect()
        gc.callbacks.remove(_allocating_callback)
    else:
        Token()  # frees an address for the next


def _busy(rng):
    for _ in range(5):
        try:
            _act(rng, depth=1)
        except IndexError:  # the other thread emptied KEPT first
            continue


def _serials_since(start):
    return sorted(item.serial for item in gc.get_objects() if type(item) is Token and item.serial > start)


def _compare(mark, start):
    gc.disable()
    try:
        seen = sorted(token.serial for token in mark.new_objects((Token,)))
        expected = _serials_since(start)
    finally:
        gc.enable()
    return [] if seen == expected else [f"saw {seen}, expected {expected}"]


def mark_mismatches(open_mark, rng, depth=0):
    """Run one random test under a mark, and return how the mark's new tokens differ from the true ones."""
    for _ in range(rng.randrange(4)):
        _act(rng)
    gc.disable()  # so that nothing is made between the mark and the serial number
    mark, start = open_mark(), next(_serials)
    gc.enable()
    problems = []
    try:
        for _ in range(rng.randrange(12)):
            if depth < 2 and rng.random() < 0.1:
                problems += mark_mismatches(open_mark, rng, depth + 1)
            _act(rng)
        problems += _compare(mark, start)
        mark.collect_new()
        problems += _compare(mark, start)
        if rng.random() < 0.3:
            collector.collect()
            problems += _compare(mark, start)
    finally:
        mark.close()
        del KEPT[20:]
    return problems


def _container(rng):
    kind = rng.choice([list, dict, Box, collections.deque, np.ndarray])
    return np.empty(4, dtype=object) if kind is np.ndarray else kind()


def _link(parent, child, slot):
    if type(parent) in (np.ndarray, dict):
        parent[slot] = child
    elif type(parent) is Box:
        setattr(parent, f"slot{slot}", child)
    else:
        parent.append(child)


def _true_levels(edges, starts, blocked):
    """The least, over all paths, of the highest level on the path: by relaxing until nothing changes."""
    levels = dict(starts)
    changed = True
    while changed:
        changed = False
        for source, destination in edges:
            if (
                source in levels
                and destination not in blocked
                and levels[source] < levels.get(destination, 99)
            ):
                levels[destination], changed = levels[source], True
    return levels


def _build(rng, query, targets):
    """Build a random graph. Return the true level of each target, and the arrays to empty afterwards."""
    nodes = [_container(rng) for _ in range(rng.randrange(1, 12))]
    count = len(nodes)
    nodes += [Token() for _ in range(rng.randrange(1, 6))]
    edges = [(parent, rng.randrange(len(nodes))) for parent in range(count) for _ in range(rng.randrange(4))]
    for index, (parent, child) in enumerate(edges):
        _link(nodes[parent], nodes[child], index % 4)
    excused = {
        n: rng.choice([Level.FIRST_USE, Level.LIBRARY, Level.EXEMPT])
        for n in range(count)
        if rng.random() < 0.2
    }
    held = {n: Level.HELD for n in range(count) if n not in excused and rng.random() < 0.2}
    for node, level in excused.items():
        query.add_root(nodes[node], level, f"root{node}")
    ROOTS.extend(nodes[node] for node in held)
    garbage = nodes[
        :count
    ]  # nothing could find a cycle made of arrays alone, so tracked garbage points at them all
    garbage.append(garbage)
    targets.extend(nodes[count:])
    levels = _true_levels(edges, {**held, **excused}, excused)
    arrays = [weakref.ref(node) for node in nodes if type(node) is np.ndarray]
    return [levels.get(n, Level.NEVER) for n in range(count, len(nodes))], arrays


def search_mismatches(open_mark, rng):
    """Search a random graph, and return how the levels found differ from the true ones."""
    mark, query, targets = open_mark(), Query(), Objects()
    gc.disable()
    arrays = []
    try:
        expected, arrays = _build(rng, query, targets)
        problems = []
        for scope in (Scope.WHOLE, Scope.LOCAL) if mark.watermark else (Scope.WHOLE,):
            forest = search(targets, query, scope, mark)
            found = {id(forest.objects[node]): node for node in forest.targets}
            for target, level in zip(map(id, targets), expected, strict=True):
                seen = forest.levels[found[target]]
                # A local search may doubt, by calling a target held. It must never excuse one wrongly.
                if seen != level and not (scope is Scope.LOCAL and seen == Level.HELD):
                    problems.append(f"{scope.name}: level {seen}, expected {level}")
                if scope is Scope.WHOLE and forest.excess[found[target]] != 0:
                    problems.append(f"excess {forest.excess[found[target]]}")
        return problems
    finally:
        gc.enable()
        mark.close()
        ROOTS.clear()
        for reference in arrays:
            if (array := reference()) is not None:
                array[:] = None


def _grow(rng, nodes, count):
    """Add `count` containers, and some references to them and from them. Every container is a list or a Box."""
    nodes += (rng.choice([list, Box])() for _ in range(count))
    for node in range(len(nodes) - count, len(nodes)):
        _link(nodes[rng.randrange(node)] if node else nodes[0], nodes[node], next(_serials))
        if rng.random() < 0.3:
            _link(nodes[rng.randrange(len(nodes))], nodes[node], next(_serials))


def _paths(forest):
    """Return each target's level and path, by id."""
    paths = []
    for node, parent in enumerate(forest.parents):
        paths.append((paths[parent] if parent >= 0 else ()) + (id(forest.objects[node]),))
    return {node: (forest.levels[node], paths[node]) for node in forest.targets}


def _near_round(open_mark, rng, modules, nodes, trails):
    if rng.random() < 0.5:  # an alias that no trail knows of
        setattr(rng.choice(modules), f"alias{next(_serials)}", nodes[rng.randrange(len(nodes))])
    mark, query = open_mark(), Query()
    try:
        _grow(rng, nodes, rng.randrange(3))
        targets = Objects(Token() for _ in range(rng.randrange(1, 4)))
        for index in (*range(len(targets)), *rng.choices(range(len(targets)), k=rng.randrange(2))):
            _link(nodes[rng.randrange(len(nodes))], targets[index], next(_serials))
        guides = guides_along(trails.all())
        own = rng.choice(modules)
        guides += [Guide(id(part), 0, -1, rng.randrange(6)) for part in (own, vars(own))]
        spare, nodes[:] = (
            [id(node) for node in nodes],
            [],
        )  # or this list would be a reference that nothing explains
        near = search(targets, query, Scope.NEAR, mark, guides=guides)
        proved = [path for node, path in _paths(near).items() if not near.doubts[node]]
        del near
        whole = search(targets, query, Scope.WHOLE, mark)
        for node in whole.targets:
            trails.add(Trail.to(whole, node, lambda step: 0, is_best=True))
        nodes += (ctypes.cast(address, ctypes.py_object).value for address in spare)
        PROVED.append(len(proved) / len(targets))
        return [f"NEAR proved {path}" for path in proved if path not in _paths(whole).values()]
    finally:
        mark.close()


def near_mismatches(open_mark, rng):
    """Leak into a changing heap again and again. Return the paths that NEAR proves and WHOLE does not find."""
    modules = [types.ModuleType(f"random_module{n}") for n in range(3)]
    sys.modules.update({module.__name__: module for module in modules})
    nodes, trails = Objects(), RecentTrails()
    try:
        _grow(rng, nodes, rng.randrange(1, 7))
        rng.choice(modules).root = nodes[0]
        return [problem for _ in range(5) for problem in _near_round(open_mark, rng, modules, nodes, trails)]
    finally:
        for module in modules:
            del sys.modules[module.__name__]


def run(open_mark, mismatches, seeds):
    """Return {seed: mismatches} for the seeds that have any."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        return {seed: found for seed in seeds if (found := mismatches(open_mark, random.Random(seed)))}
    finally:
        sys.setswitchinterval(interval)
        KEPT.clear()


if __name__ == "__main__":  # a small heap of its own keeps full collections cheap
    from leakcheck.heap.marks import open_mark

    check = {"marks": mark_mismatches, "search": search_mismatches, "near": near_mismatches}[sys.argv[1]]
    gc.collect()
    if check is mark_mismatches:
        gc.freeze()
    wrong = run(lambda: open_mark(lambda: (Token,)), check, range(int(sys.argv[2]), int(sys.argv[3])))
    print(
        f"{collector.scanner()}: {len(wrong)} wrong of {int(sys.argv[3]) - int(sys.argv[2])}",
        *wrong.items(),
        sep="\n",
    )
    if PROVED and not 0.2 < sum(PROVED) / len(PROVED) < 0.9:
        sys.exit(f"NEAR proved {sum(PROVED) / len(PROVED):.0%} of the targets, so this shows little")
    sys.exit(bool(wrong))
