"""The path search: one pass that finds the least excused path to every target."""

import copy
import itertools
import sys
import threading
from collections.abc import Callable
from enum import IntEnum
from types import FrameType, ModuleType
from typing import Any, NamedTuple, TypeVar

from leakcheck.heap import _native
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.collector import array_type, scanner, tracked_objects, when_idle
from leakcheck.heap.marks import Mark
from leakcheck.heap.safe_read import is_a
from leakcheck.heap.stacks import module_of, other_stacks, outward
from leakcheck.unpatched import thread_id

Fence = _native.Fence
_Q = TypeVar("_Q", bound="Query")
_OWN_MODULES = ("leakcheck.heap.", "leakcheck.tf.", "leakcheck.engine.", "leakcheck.meters.")


class Level(IntEnum):
    """How excused a path is. It has the highest level of its root and edges."""

    HELD = 0
    FIRST_USE = 1
    IGNORED = 2
    LIBRARY = 3
    EXEMPT = 4
    NEVER = 7
    """Not followed at all. As a result: the object is garbage."""


class Scope(IntEnum):
    """How much of the heap a search covers."""

    LOCAL = 0
    """The new objects alone. A target with a level above HELD has that level in the whole heap too."""
    REACHABLE = 1
    """Paths of level HELD from modules and stacks. Stops when all targets are found."""
    WHOLE = 2
    """Also native roots, excused paths and garbage."""
    NEAR = 3
    """The new objects, and the old ones that guides lead to. A target that is in no doubt has its WHOLE path."""


class Guide(NamedTuple):
    """An old object that a NEAR search takes in if it meets it."""

    address: int
    parent: int
    """The address before it on its best path, or 0."""
    references: int
    """Its lasting references when that path was found, or -1."""
    range: int
    """How many references further the search looks."""


class Query(Own):
    """What a search treats specially. By default it starts from all modules and stacks, at level HELD."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        """The names of the roots, by id."""
        self.roots = Objects()
        self.cuts = Objects()
        self.fence: Fence | None = None
        """Like `keep_out`, for many objects that stay the same from search to search."""
        self.barriers: list[tuple[tuple[type, ...], int]] = []
        """Types whose instances only a path of this level or above enters."""
        self.hidden: list[Any] = []
        """Descriptors of native attributes that hold a reference which the collector may not be shown."""
        self.frame_level: Callable[[FrameType], Level] = lambda frame: Level.HELD
        """The level of a frame of this thread."""
        self.frames_last: Callable[[FrameType], bool] | None = None
        """Tells a library's frame. If it is set, the outermost frame that leads to an object names it."""

    def add_root(self, root: object, level: Level, name: str) -> None:
        """Start paths at `root`. The first word on an object stands.

        No path enters a root with an excuse. One that is HELD serves only for what no module leads to.
        """
        self.names.setdefault(id(root), name)
        self.roots.append((root, level))

    def keep_out(self, objects: Objects) -> None:
        """Let no path start at or enter any of these."""
        self.roots.extend(zip(objects, itertools.repeat(Level.NEVER)))

    def close(self, objects: Objects) -> None:
        """The same, whatever was said of them before."""
        self.roots[:0] = zip(objects, itertools.repeat(Level.NEVER))

    def copy(self: _Q) -> _Q:
        """Return a query whose roots and cuts can be changed without changing this one."""
        twin = copy.copy(self)
        twin.roots, twin.cuts = Objects(self.roots), Objects(self.cuts)
        return twin

    def add_cut(self, source: object, destination: object, level: Level) -> None:
        """Give a level to the edge from `source`, or from its attribute dict, to `destination`."""
        self.cuts.append((source, destination, level))
        if (attributes := _native.instance_dict(source)) is not None:
            self.cuts.append((attributes, destination, level))


class Forest(Own):
    """The paths to the targets. Nodes are indexes into the lists, and a parent comes before its children."""

    __slots__ = (
        "doubts",
        "excess",
        "found",
        "garbage_acts",
        "is_new",
        "lasting",
        "levels",
        "objects",
        "parents",
        "scope",
        "targets",
    )

    scope: Scope
    objects: Objects
    parents: list[int]
    """-1 for a root."""
    levels: list[int]
    targets: list[int]
    is_new: list[bool]
    """Known under a watermark only."""
    found: list[int]
    """The references to the node that the search saw."""
    excess: list[int]
    """The references that it did not. After a WHOLE search, native code holds them."""
    lasting: list[int]
    """Its references from neither new objects nor running frames. Known to NEAR and WHOLE under a watermark."""
    doubts: list[bool]
    """Whether a reference that a NEAR search did not see could give it another path."""
    garbage_acts: bool
    """Whether a full collection would run finalizers or callbacks, and so could change the result."""


def _add_frames(frames: Objects, query: Query, scope: Scope) -> None:
    for frame in outward(sys._getframe(1)):
        level = Level.NEVER if module_of(frame).startswith(_OWN_MODULES) else query.frame_level(frame)
        if level is not Level.HELD or scope is not Scope.LOCAL:
            frames.append((frame, level))
    for stack in () if scope is Scope.LOCAL else other_stacks().values():
        frames.extend(
            (f, Level.NEVER if module_of(f).startswith(_OWN_MODULES) else Level.HELD) for f in stack
        )
    frames.reverse()  # a caller's local is a steadier name than the argument of whatever it is calling just now
    if (is_library := query.frames_last) is not None:
        # The main thread's frames last longest. Those around all of the user's code belong to whatever runs it.
        stacks = {**other_stacks(), thread_id(): list(outward(sys._getframe(2)))}
        main = set(map(id, stacks.get(threading.main_thread().ident or 0, ())))
        around = {
            id(f) for stack in stacks.values() for f in itertools.takewhile(is_library, reversed(stack))
        }
        del stacks
        frames.sort(key=lambda entry: (id(entry[0]) in around, id(entry[0]) not in main))


def search(
    targets: Objects,
    query: Query,
    scope: Scope,
    mark: Mark | None = None,
    wanted: tuple[type, ...] = (),
    scales: _native.Scales | None = None,
    guides: list[Guide] | None = None,
) -> Forest:
    """Find the paths to `targets` and to all instances of `wanted`, which need not be tracked by the collector."""
    scanner()  # raises where the heap cannot be held still
    forest = Forest()
    forest.scope, forest.objects = scope, Objects()
    modules, frames = Objects(), Objects()
    if scope is Scope.NEAR:
        modules += sys.modules.values()
    elif scope is not Scope.LOCAL:
        # A module enters this order when its import ends, so a global's home comes before those that import it.
        by_name = sys.modules.copy()
        modules += by_name.values()
        query.names.update({id(m): name for name, m in by_name.items() if not is_a(m, ModuleType)})

    barriers, guides = [*query.barriers, ((Own,), Level.NEVER)], guides or []

    def attempt() -> tuple[Any, ...]:
        return _native.search(
            scope,
            targets,
            forest.objects,
            modules=modules,
            roots=query.roots,
            frames=frames,
            cuts=query.cuts,
            barriers=barriers,
            hidden=query.hidden,
            wanted=wanted,
            array_type=array_type(),
            mark=None if mark is None else mark.watermark,
            tracked=tracked_objects() if scope is Scope.WHOLE else None,
            frames_in_order=query.frames_last is not None,
            scales=scales,
            guides=guides,
            fence=query.fence,
        )

    try:
        _add_frames(frames, query, scope)
        if scales is not None:  # an argument of a call in flight looks as if native code held it
            query.keep_out(Objects([attempt, *(attempt.__closure__ or ()), barriers, guides]))
        result = when_idle(attempt)
    finally:
        frames.clear()  # it holds this very frame, and the cycle would keep the targets alive
    forest.parents, forest.levels, forest.targets, forest.is_new, forest.found, forest.excess = result[:6]
    forest.garbage_acts, forest.lasting, forest.doubts = result[6:]
    return forest
