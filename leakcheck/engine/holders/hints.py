"""The way out of a leak, chosen by what lies on its chain."""

import threading
import types
from collections.abc import Iterator

from leakcheck.heap import safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.collector import array_type
from leakcheck.heap.edges import LRU_CACHE
from leakcheck.heap.search import Level
from leakcheck.heap.stacks import thread_name
from leakcheck.tf import hints, is_eager_tensor

_MISSING_DECREF = (
    "No Python object refers to it: native code took a reference and never gave it back. "
    "Look for a missing Py_DECREF in an extension that the test calls."
)
REGISTERED = (
    "Native code holds it, as atexit and other registries of callbacks do. "
    "Unregister the callback, or register one that holds its object weakly."
)
_RUNNING = (
    "A function that is still running keeps its locals. Delete the variable, or let the function return."
)
_CYCLE = (
    "The collector cannot see into NumPy object arrays, so it never frees a cycle through one. "
    "Use a list, or break the cycle yourself."
)


_COMMON = {id(dict), id(list), id(tuple), id(types.ModuleType)}
_BY_TYPE = (
    (
        ("unittest.mock.NonCallableMock", "mock.mock.NonCallableMock"),
        "A mock keeps the arguments of every call. Call reset_mock(), or make the mock inside the test.",
    ),
    (
        ("builtins.BaseException", "types.TracebackType"),
        "A stored exception keeps its traceback, and with it every local of those frames. "
        "Keep str(error), or call traceback.clear_frames(error.__traceback__).",
    ),
    (
        ("logging.LogRecord",),
        "A log record keeps its arguments. Log a number or a string, not the tensor.",
    ),
    (
        ("unittest.case.TestCase",),
        "A finished test case keeps what it stored on self. Drop the case, or delete the attribute in tearDown.",
    ),
    (("types.GeneratorType",), "A suspended generator keeps its locals. Exhaust it, or call close() on it."),
)


def _from_root(chains: Chains, root: int, end: int) -> Iterator[str]:
    item = chains.forest.objects[root]
    if not chains.is_native(root):
        if type(item) is types.FrameType:
            is_worker = thread_name(item) not in (None, threading.main_thread().name)
            if is_worker and not chains.is_on_this_thread(root):
                yield "A running thread keeps its locals. Stop and join it before the test ends."
            elif not any(chains.edge(node).is_item for node in chains.path(end)):
                yield _RUNNING
    elif chains.forest.levels[root] == Level.NEVER:
        yield (
            _CYCLE
            if safe_read.is_a(item, array_type() or ())
            else "It is in a cycle that the collector cannot free."
        )
    elif safe_read.type_name(item) == "Context":
        yield "A context variable keeps its value. Reset it with the token that set() returned."
    elif root == end or not (callable(item) or safe_read.is_a(item, (tuple, list, dict))):
        yield _MISSING_DECREF
    elif hint := hints.for_native_container():
        yield hint
    else:
        yield REGISTERED if callable(item) else f"{REGISTERED} Otherwise, look for a missing Py_DECREF."


def _from_path(chains: Chains, path: list[int]) -> Iterator[str]:
    above = [item for node in path[1:-1] if id(type(item := chains.forest.objects[node])) not in _COMMON]
    yield from hints.from_path(above, [chains.edge(node).text for node in path] if above else ())
    for index, item in enumerate(above):
        if type(item) is LRU_CACHE:
            yield (
                "lru_cache on a method keeps every self, and every result. "
                "Use functools.cached_property or a cache on the instance, or call cache_clear()."
                if any(safe_read.is_a(owner, type) for owner in above[:index])
                else "lru_cache keeps arguments and results. Cache plain values, or call cache_clear() after the test."
            )
        yield from (hint for names, hint in _BY_TYPE if safe_read.is_a(item, safe_read.loaded_types(*names)))


def _from_chain_end(chains: Chains, path: list[int], nouns: set[str], warmed: bool) -> str:
    objects, end = chains.forest.objects, path[-1]
    if (
        nouns == {"variable"}
        and not warmed
        and (hint := hints.for_late_variable([objects[n] for n in path[:-1]]))
    ):
        return hint
    if not any(chains.edge(node).is_item for node in reversed(path)):
        once = (
            "Each run replaces it."
            if warmed
            else "If it is built only once, build it earlier or use warmup=1."
        )
        return f"Set it to None when it has served. {once}"
    if not is_eager_tensor(objects[end]):
        return hints.REMOVE
    text = chains.edge(end).text
    name = key if (key := text[2:-2]).isidentifier() and text == f"['{key}']" else "x"
    return hints.for_kept_tensor(name, objects[end])


def hint_from_path(chains: Chains, path: list[int]) -> str | None:
    """Return the way out of a mock, a cache or the like that lies on `path`."""
    return next(_from_path(chains, [*path, path[-1]]), None)


def hint_for(chains: Chains, end: int, nouns: set[str], *, warmed: bool) -> str:
    """`nouns` are the sorts of object that the holder keeps."""
    path = chains.path(end)
    specific = next(_from_path(chains, path), None) or next(_from_root(chains, path[0], end), None)
    return specific or _from_chain_end(chains, path, nouns, warmed)
