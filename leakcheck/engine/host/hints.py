"""The way out of a Python holder of host memory."""

from typing import Any

from leakcheck.engine.holders.hints import REGISTERED, hint_from_path
from leakcheck.heap import safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.collector import array_type

_BY_TYPE = (
    (
        ("matplotlib.figure.Figure", "matplotlib.backend_bases.FigureManagerBase"),
        "pyplot keeps every figure until it is closed. Call plt.close(figure) when you have saved it.",
    ),
    (
        ("logging.Manager",),
        "Loggers live for good, and so do their handlers and the records that those keep. "
        "Flush or remove the handler, and use a fixed set of logger names.",
    ),
    (
        ("weakref.finalize._Info",),
        "weakref.finalize keeps its callback and arguments until the object dies, so they must not lead to the object. "
        "Pass a plain function, and not one of its methods.",
    ),
)
_VIEWS = "A view keeps the whole array that it was cut from. Keep view.copy() instead."
_VIEW_SHARE = 4  # a view with a quarter of its base or less
_STRING_IO = "An io.StringIO keeps its text in such a list. Close it, or write to a file instead."
_BACKLOG = "Work is put in faster than it is taken out. Wait for it, or use a queue.Queue with a maxsize."
_BOUND = "Empty it when it has served, or bound it, as collections.deque(maxlen=...) does."
_REDUCE = "If you need all the entries, reduce each array to a few numbers, or write it to a file."
_SWELLS = "Set it to None when it has served. If it is added to, keep a running total or a window instead."


def for_holder(chains: Chains, container: int, end: int) -> str:
    objects, path = chains.forest.objects, chains.path(end)
    for names, hint in _BY_TYPE:
        if any(safe_read.is_a(objects[node], safe_read.loaded_types(*names)) for node in path):
            return hint
    if specific := hint_from_path(chains, path):
        return specific
    if chains.is_native(path[0]) and callable(objects[path[0]]):
        return REGISTERED
    if any(_is_a_small_view(objects[node]) for node in path):
        return _VIEWS
    if chains.is_native(path[0]) and type(objects[path[0]]) is list and type(objects[end]) is str:
        return _STRING_IO
    if safe_read.is_a(objects[container], safe_read.loaded_types("_queue.SimpleQueue")):
        return _BACKLOG
    if safe_read.length(objects[container]) is None:
        return _SWELLS
    return f"{_BOUND} {_REDUCE}" if safe_read.is_a(objects[end], array_type() or ()) else _BOUND


def _is_a_small_view(item: object) -> bool:
    array: Any = array_type()
    if array is None or not safe_read.is_a(item, array):
        return False
    base = array.base.__get__(item)  # a subclass could have a property of that name
    return safe_read.is_a(base, array) and _VIEW_SHARE * array.nbytes.__get__(item) <= array.nbytes.__get__(
        base
    )
