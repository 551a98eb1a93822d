"""How many bytes objects take: what letting go of some would free, and which branches of the heap have grown."""

import array
import collections
import functools
import io
import itertools
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from leakcheck.heap import _native
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.collector import array_type, when_idle
from leakcheck.heap.marks import Mark
from leakcheck.heap.search import Forest, Level, Query, Scope, search
from leakcheck.unpatched import gc

HeapImage = _native.HeapImage

# Their `__sizeof__` is C, calls no Python and counts their buffers. A subclass comes before its base.
_WITH_BUFFERS = (
    collections.OrderedDict,
    dict,
    set,
    frozenset,
    collections.deque,
    bytearray,
    io.BytesIO,
    array.array,
)
_OURS: list[tuple[tuple[type, ...], int]] = [((Own,), int(Level.NEVER))]
_NEVER_FREED: list[tuple[tuple[type, ...], int]] = [((type, types.ModuleType, Own), int(Level.NEVER))]


def _size_methods() -> list[Any]:
    return [vars(owner)["__sizeof__"] for owner in (*_WITH_BUFFERS, array_type()) if owner is not None]


class Freed(NamedTuple):
    """What letting go of some objects would free."""

    nbytes: int
    natives: Objects
    """The objects among it that keep more in native code."""
    heaviest: Objects
    """The path from one of the objects that are let go of to the largest single object."""
    heaviest_bytes: int


def freed_by(
    groups: Sequence[Objects], ours: Sequence[Objects], hidden: list[Any], native_types: tuple[type, ...]
) -> list[Freed]:
    """Weigh each group as if all were let go of. The references of the lists in `ours` keep nothing alive."""
    natives, paths = [Objects() for _ in groups], [Objects() for _ in groups]
    sizes = _native.freed_by(
        groups,
        ours,
        natives,
        paths,
        array_type=array_type(),
        barriers=_NEVER_FREED,
        hidden=hidden,
        methods=_size_methods(),
        native_types=native_types,
    )
    return [
        Freed(size[0], found, path, size[1]) for size, found, path in zip(sizes, natives, paths, strict=True)
    ]


def garbage_among(objects: Objects, hidden: list[Any]) -> Objects:
    """Return those of `objects` that only this list and others of them refer to. It may run during a collection."""
    found = Objects()
    _native.garbage_among(objects, found, array_type=array_type(), barriers=_OURS, hidden=hidden)
    return found


def adopt_garbage(mark: Mark, spared: tuple[type, ...]) -> bool:
    """Let `mark.collect_new` reach the old garbage that new objects lead to, and return whether there is any.

    That garbage counts as new until it is freed, so the types that a check looks for must be `spared`.
    """
    watermark = mark.watermark
    return watermark is not None and bool(when_idle(lambda: watermark.adopt_garbage(spared, _NEVER_FREED)))


def all_garbage(hidden: list[Any]) -> Objects:
    """Return what a full collection would free.

    The list of all objects is made, used and dropped within one call into C. If another thread ran meanwhile, a
    tuple that it is building would have a second reference, and CPython would raise SystemError there.
    """
    found = Objects()
    pick = functools.partial(
        _native.garbage_among, found=found, array_type=array_type(), barriers=_OURS, hidden=hidden
    )
    next(map(pick, map(Objects, itertools.starmap(gc.get_objects, [()]))))
    return found


class NativeSizes(NamedTuple):
    """What the instances of some types keep in native code, by id."""

    types: tuple[type, ...] = ()
    nbytes: dict[int, int] = {}
    are_new: bool = False
    """Whether all were made while blocks were recorded. Otherwise one is a gain only if its own block was."""


def weigh_heap(
    query: Query,
    scope: Scope,
    natives: NativeSizes,
    *,
    least: int,
    earlier: HeapImage | None = None,
    blocks: bytes | None = None,
    watched: Iterable[int] = (),
) -> tuple[Forest, _native.Scales]:
    """Return the branches that have gained `least` bytes or whose id is `watched`, and their weights.

    A gain is counted since the `earlier` image, or else in the recorded `blocks`. With neither, every byte is one.
    """
    scales = _native.Scales(
        array_type=array_type(),
        methods=_size_methods(),
        native_types=natives.types,
        natives=natives.nbytes,
        natives_are_new=natives.are_new,
        earlier=earlier,
        blocks=blocks,
        watched=watched,
        least=least,
    )
    query.keep_out(Objects([scales.kept]))
    return search(Objects(), query, scope, scales=scales), scales
