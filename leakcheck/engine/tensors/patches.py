"""The patches of `mock`, `mocker` and `monkeypatch` that will be undone when the test is over.

Only the reference that a patch put in place is exempt. Whatever else holds the same mock is still a holder.
"""

import collections
import functools
import itertools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from leakcheck.heap import _native, safe_read
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.collector import instances
from leakcheck.heap.roll import rare_instances
from leakcheck.heap.search import Level, Query
from leakcheck.heap.stacks import outward
from leakcheck.unpatched import gc

MOCK_MODULES = ("unittest.mock", "mock.mock")
_PATCHERS = [f"{module}.{name}" for module in MOCK_MODULES for name in ("_patch", "_patch_dict")]
_MONKEYPATCH = "_pytest.monkeypatch.MonkeyPatch"
_WRAPPERS = (tuple, list, dict, collections.deque, functools.partial, types.MethodType, types.CellType)
_WRAPPING_MODULES = ("contextlib", "pytest_mock.plugin")
_STOPS = {"stop", "stopall"}
_EXITS = {"__exit__", "undo", "decoration_helper", "_unpatch_dict"}


def patcher_types() -> tuple[type, ...]:
    return safe_read.loaded_types(*_PATCHERS)


def _reach(step: Any) -> tuple[dict[int, Any], set[str]]:
    """Return the patches that a callback or frame has at hand, by id, and the names that its code uses."""
    patch_types = safe_read.loaded_types(*_PATCHERS, _MONKEYPATCH)
    found, names, seen, waiting = {}, set[str](), {}, [step]
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen[id(item)] = item
        if safe_read.is_a(item, patch_types):
            found[id(item)] = item
            waiting.append(safe_read.attribute(item, "additional_patchers"))
        elif type(item) is types.CodeType:
            names.update(item.co_names, [item.co_name])
        elif type(item) is types.FunctionType:
            waiting += (item.__code__, item.__closure__, safe_read.attribute(item, "patchings"))
        elif type(item) is types.FrameType:
            waiting += (item.f_code, *_native.frame_slots(item))
        elif type(item) is types.GeneratorType:
            waiting.append(item.gi_frame)
        elif type(item) in _WRAPPERS or safe_read.attribute(type(item), "__module__") in _WRAPPING_MODULES:
            waiting += filter(gc.is_tracked, gc.get_referents(item))
    return found, names


def undone_by(steps: Iterable[Any]) -> Iterator[Any]:
    """Yield the patches that these callbacks and frames will undo."""
    lists = (safe_read.loaded(f"{module}._patch._active_patches") for module in MOCK_MODULES)
    started = {id(patch): patch for active in lists if type(active) is list for patch in active}
    for step in steps:
        found, names = _reach(step)
        if "_patch_stopall" in names or {"patch", "stopall"} <= names:
            yield from started.values()
        yield from (patch for key, patch in found.items() if names & (_STOPS if key in started else _EXITS))


def _is_exit(item: object) -> bool:
    return type(item) is types.FunctionType and item.__name__ == "__exit__"


def _pending_exits() -> list[Any]:
    """Return the `__exit__` of each open `with` statement, with its context manager. It lists the heap.

    Before Python 3.14 a running function's stack cannot be read, but each statement has made a bound method. Since
    then the stack can be read, and has the two side by side.
    """
    exits: list[Any] = [method for method in instances((types.MethodType,)) if _is_exit(method.__func__)]
    for frame in outward(sys._getframe(1)):
        exits += (pair for pair in itertools.pairwise(_native.frame_slots(frame)) if _is_exit(pair[0]))
    return exits


def in_with_statements(long_lived: Iterable[Any]) -> list[Any]:
    """Return the patches that are waiting for an `__exit__`, unless `long_lived` has them."""
    patches = list(undone_by(_pending_exits()))
    lasting = _reach(list(long_lived))[0] if patches else {}
    return [patch for patch in patches if id(patch) not in lasting]


def may_bear_on(objects: Objects) -> bool:
    """Whether one of `objects` is a patch, or has been changed by one that is still in place."""
    ids = set(map(id, objects))
    for patch in rare_instances(safe_read.loaded_types(*_PATCHERS, _MONKEYPATCH)):
        owners = (part for owner, _, _ in _changes(patch) for part in (owner, safe_read.attributes(owner)))
        if id(patch) in ids or not ids.isdisjoint(map(id, owners)):
            return True
    return False


def _changes(patch: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield the owner, key and former value of each attribute or item that undoing `patch` puts back."""
    state = safe_read.attributes(patch) or {}
    yield from (*state.get("_setattr", ()), *state.get("_setitem", ()))
    if "is_local" in state:
        yield state["target"], state["attribute"], state["temp_original"] if state["is_local"] else None
    table: Any = state.get("in_dict")
    if safe_read.is_a(table, dict) and safe_read.is_a(former := state["_original"], dict):
        kept = {(id(key), id(value)) for key, value in dict.items(former)}
        yield from ((table, k, None) for k, v in list(dict.items(table)) if (id(k), id(v)) not in kept)


def exempt(query: Query, patches: Iterable[Any]) -> None:
    """Exempt what `patches` have put in place, but not what they will put back."""
    owners: dict[int, tuple[Any, list[tuple[Any, Any]]]] = {}
    for patch in {id(patch): patch for patch in patches}.values():
        for owner, key, former in _changes(patch):
            owners.setdefault(id(owner), (owner, []))[1].append((key, former))
    for owner, changes in owners.values():
        counts = collections.Counter(key for key, _ in changes)
        table = owner if safe_read.is_a(owner, dict) else safe_read.attributes(owner) or {}
        entries = list(dict.items(table)) or [(key, safe_read.attribute(owner, key)) for key in counts]
        staying = {id(value) for key, value in entries if key not in counts}
        for key, value in entries:
            if key in counts:
                query.add_cut(owner, key, Level.EXEMPT)
                if id(value) not in staying:
                    query.add_cut(owner, value, Level.EXEMPT)
        for key, former in changes if safe_read.is_a(owner, types.ModuleType) else ():
            if counts[key] == 1 and gc.is_tracked(former):  # under a second patch, it is the first one's mock
                query.add_root(former, Level.HELD, f"{safe_read.module_name(table)}.{key}")
