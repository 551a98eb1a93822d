"""Names the edges out of one object, in words that the user can search their code for."""

import collections
import contextvars
import functools
import itertools
import threading
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.collector import array_type
from leakcheck.heap.safe_read import is_a
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.heap.stacks import local_variables
from leakcheck.unpatched import gc


class Edge(NamedTuple):
    """One reference from an object to another, as a chain shows it."""

    text: str
    is_item: bool = False
    """It leads into a collection, so it differs from run to run and is no part of a holder's name."""
    is_plumbing: bool = False
    """It leads to something that the user never wrote, such as a `__dict__`. Its text joins the next edge's."""
    restarts: bool = False
    """It leads to a module, where a shorter chain can start."""


PLUMBING = Edge("", is_plumbing=True)
LRU_CACHE: type = type(functools.lru_cache(print))

_FRAME_OWNERS = {types.GeneratorType: "gi_frame", types.CoroutineType: "cr_frame"}
_FRAME_OWNERS[types.AsyncGeneratorType] = "ag_frame"
_NATIVE_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    BaseException: ("__traceback__", "__cause__", "__context__", "args"),
    types.FunctionType: ("__defaults__", "__kwdefaults__"),
    types.TracebackType: ("tb_next", "tb_frame"),
    types.BuiltinFunctionType: ("__self__",),
}

SEQUENCES: tuple[Any, ...] = (list, tuple, collections.deque)

Edges = Iterator[tuple[Any, Edge]]


def unnamed(parent: object, child: object) -> Edge:
    """Return the edge for a reference that no attribute or item shows."""
    if type(parent) is LRU_CACHE:
        return Edge(".<cache>", is_item=True)
    if type(parent) is types.FrameType and type(child) is types.FrameType:
        return Edge(".f_back")  # reading it is unsafe if another thread runs the frame
    if type(child) is dict or type(child) is list or safe_read.type_name(child).startswith("hamt"):
        return PLUMBING
    return Edge(".<internal>", is_item=True)


def edges_from(parent: Any, above: Any, further: Any, wanted: set[int]) -> Edges:
    """Return (child, edge) for the children whose ids are `wanted`, best name first.

    `above` and `further` come before `parent` on the path.
    """
    if type(parent) is list:
        return _numbered(parent.copy(), wanted)
    if is_a(parent, dict) and _is_namespace(parent, above, further):
        return _attribute_edges(parent, wanted)
    if type(parent) is dict and is_a(above, threading.local):
        return ((namespace, PLUMBING) for namespace in list(parent.values()))
    if type(above) is types.FunctionType and parent is above.__closure__:
        cells = zip(above.__code__.co_freevars, parent or (), strict=False)
        return ((cell, Edge(f".<closure {name}>", is_plumbing=True)) for name, cell in cells)
    if type(parent) is types.CellType:
        return iter([(safe_read.unwrap_cell(parent), Edge(""))])
    if type(parent) is dict or type(parent) is tuple:
        return _item_edges(parent, wanted)
    return itertools.chain(_frame_edges(parent), _member_edges(parent, wanted), _item_edges(parent, wanted))


def _is_namespace(candidate: dict[Any, Any], above: Any, further: Any) -> bool:
    if is_a(further, threading.local) and type(above) is dict:
        return candidate is not safe_read.attributes(above)
    if type(above) is types.FunctionType and candidate is above.__globals__:
        return True
    if type(above) is types.FrameType and candidate is above.f_globals:
        return True
    if above is safe_read.MISSING:
        return dict.__contains__(candidate, "__builtins__")  # the globals of code outside any module
    return candidate is safe_read.attributes(above)


def _attribute_edges(namespace: dict[Any, Any], wanted: set[int]) -> Edges:
    for name, value in _snapshot(dict.items(namespace)):
        if id(value) in wanted:
            yield (
                value,
                Edge(f".{safe_read.shorten(name)}" if type(name) is str else f"[{safe_read.key_text(name)}]"),
            )


def _snapshot(items: Any) -> list[Any]:
    """Copy a collection that another thread may be changing."""
    for _ in range(5):
        try:
            return list(items)
        except RuntimeError as error:
            reraise_from_handler(error)
    return []


def _frame_edges(parent: Any) -> Edges:
    frame = getattr(parent, _FRAME_OWNERS[type(parent)]) if is_a(parent, tuple(_FRAME_OWNERS)) else parent
    if type(frame) is types.FrameType:
        if frame is not parent:
            yield frame, PLUMBING
        for name, value in local_variables(frame).items():
            yield value, Edge(f".<local {name}>", is_plumbing=type(value) is types.CellType)
        yield frame.f_globals, _to_module(frame.f_globals)


def _to_module(namespace: dict[Any, Any]) -> Edge:
    return Edge(safe_read.module_name(namespace), is_plumbing=True, restarts=True)


def _member_edges(parent: Any, wanted: set[int]) -> Edges:
    if type(parent) is types.FunctionType:
        yield parent.__closure__, PLUMBING
        yield parent.__globals__, _to_module(parent.__globals__)
    if (namespace := safe_read.attributes(parent)) is not None:
        yield namespace, _to_module(namespace) if is_a(parent, types.ModuleType) else PLUMBING
        # Since 3.11 an instance can hold its attributes inline.
        yield from _attribute_edges(namespace, wanted)
    for cls in safe_read.lineage(type(parent))[:-1]:
        members = safe_read.class_members(cls)
        safe = next((names for base, names in _NATIVE_ATTRIBUTES.items() if base is cls), ())
        for name, member in _snapshot(members.items()):
            if type(member) is types.MemberDescriptorType or name in safe:
                yield safe_read.read_member(member, parent), Edge(f".{name}")
    yield type(parent), Edge(".__class__")


def _item_edges(parent: Any, wanted: set[int]) -> Edges:
    if is_a(parent, dict):
        for key, value in _snapshot(dict.items(parent)):
            if id(value) in wanted:
                yield value, Edge(f"[{safe_read.key_text(key)}]", is_item=True)
            if id(key) in wanted:
                yield key, Edge(".<key>", is_item=True)
    elif is_a(parent, SEQUENCES):
        sequence = next(base for base in SEQUENCES if is_a(parent, base))
        yield from _numbered(_snapshot(sequence.__iter__(parent)), wanted)
    elif is_a(parent, (set, frozenset)):
        members = (set if is_a(parent, set) else frozenset).__iter__(parent)
        yield from ((item, Edge(".<member>", is_item=True)) for item in _snapshot(members))
    elif safe_read.type_name(parent).startswith("hamt"):
        # The tree in a contextvars.Context: values precede their keys.
        for value, key in itertools.pairwise(gc.get_referents(parent)):
            if type(key) is contextvars.ContextVar:
                yield value, Edge(f".<context variable {safe_read.shorten(key.name)}>")
    elif (array := array_type()) is not None and is_a(parent, array):
        members = safe_read.class_members(array)
        yield members["base"].__get__(parent), Edge(".base")
        if members["dtype"].__get__(parent).hasobject:
            yield from _array_edges(members["view"](parent, array), wanted)


def _array_edges(array: Any, wanted: set[int]) -> Edges:
    """`array` is a plain ndarray. The fields of a structured one come before the index."""
    if array.dtype.kind == "O":
        yield from _numbered(array.flat, wanted)
    for name in array.dtype.names or ():
        if type(name) is str and array.dtype[name].hasobject:
            for item, edge in _array_edges(array[name], wanted):
                yield item, Edge(f"[{safe_read.key_text(name)}]{edge.text}", is_item=True)


def _numbered(items: Any, wanted: set[int]) -> Edges:
    return ((item, Edge(f"[{n}]", is_item=True)) for n, item in enumerate(items) if id(item) in wanted)
