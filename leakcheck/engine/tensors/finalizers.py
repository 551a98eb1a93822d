"""Whether a finalizer of old garbage might cut the paths that a search found without seeing that garbage."""

import functools
import types
import weakref
from collections.abc import Iterator
from typing import Any

from leakcheck.heap import collector, safe_read
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Forest
from leakcheck.tf import is_library, origin_of

_WEAK_TABLES = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet, weakref.finalize)


def passes_a_weak_table(forest: Forest) -> bool:
    """Such a table drops an entry when a collection frees its key."""
    old = (item for item, is_new in zip(forest.objects, forest.is_new, strict=True) if not is_new)
    return any(item is weakref.finalize or safe_read.is_a(item, _WEAK_TABLES) for item in old)


def could_cut(forest: Forest, alive: set[int]) -> bool:
    """The program's own finalizers could. A library's could where a path runs through that library.

    `alive` has the ids of some that are known not to be garbage. It lists the heap, but follows no reference.
    """
    on_paths, packages = set(map(id, forest.objects)), set[str]()
    for node, item in enumerate(forest.objects):
        if safe_read.is_a(item, types.ModuleType):
            packages.add(safe_read.module_name(safe_read.attributes(item) or {}).partition(".")[0])
        elif not forest.is_new[node] and (origin := origin_of(item)).author == "user":
            packages.add(origin.module.partition(".")[0])
    for part in _parts(Objects(item for item in collector.finalizers() if id(item) not in alive)):
        if type(part) is types.BuiltinFunctionType:
            is_suspect = id(part.__self__) in on_paths
        else:
            module = origin_of(part).module
            is_suspect = (
                id(part) in on_paths or module.partition(".")[0] in packages or not _is_foreign(module)
            )
        if is_suspect:
            return True
    return False


def _is_foreign(module: str) -> bool:
    return module in ("builtins", "pybind11_builtins") or is_library(module)


def _parts(finalizers: Objects) -> Iterator[Any]:
    """Yield each finalizer, and the functions and arguments that it wraps."""
    registry = safe_read.attribute(weakref.finalize, "_registry")
    seen = set()
    for item in finalizers:
        if id(item) in seen:
            continue
        seen.add(id(item))
        if type(item) is weakref.finalize:
            finalizers += (entry.func, *entry.args) if (entry := registry.get(item)) else ()
        elif type(item) is functools.partial:
            finalizers += (item.func, *item.args)
        elif type(item) is types.MethodType:
            finalizers += (item.__func__, item.__self__)
        else:
            if (
                safe_read.is_a(item, type)
                and (method := safe_read.attribute(item, "__del__")) is not safe_read.MISSING
            ):
                finalizers.append(method)
            yield item
