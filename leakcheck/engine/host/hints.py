"""The way out of a Python holder of host memory."""

from leakcheck.engine.holders.hints import hint_from_path
from leakcheck.heap import safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.collector import array_type

_FIGURES = ("matplotlib.figure.Figure", "matplotlib.backend_bases.FigureManagerBase")
_CLOSE_FIGURES = (
    "pyplot keeps every figure until it is closed. Call plt.close(figure) when you have saved it."
)
_STRING_IO = "An io.StringIO keeps its text in such a list. Close it, or write to a file instead."
_BACKLOG = "Work is put in faster than it is taken out. Wait for it, or use a queue.Queue with a maxsize."
_BOUND = "Empty it when it has served, or bound it, as collections.deque(maxlen=...) does."
_REDUCE = "If you need all the entries, reduce each array to a few numbers, or write it to a file."
_SWELLS = "Set it to None when it has served. If it is added to, keep a running total or a window instead."


def for_holder(chains: Chains, container: int, end: int) -> str:
    objects, path = chains.forest.objects, chains.path(end)
    if any(safe_read.is_a(objects[node], safe_read.loaded_types(*_FIGURES)) for node in path):
        return _CLOSE_FIGURES
    if specific := hint_from_path(chains, path):
        return specific
    if chains.is_native(path[0]) and type(objects[path[0]]) is list and type(objects[end]) is str:
        return _STRING_IO
    if safe_read.is_a(objects[container], safe_read.loaded_types("_queue.SimpleQueue")):
        return _BACKLOG
    if safe_read.length(objects[container]) is None:
        return _SWELLS
    return f"{_BOUND} {_REDUCE}" if safe_read.is_a(objects[end], array_type() or ()) else _BOUND
