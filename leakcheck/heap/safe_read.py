"""Reading objects without running their code: no `__repr__`, `__getattr__`, `__class__` or property is called."""

import collections
import functools
import sys
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from leakcheck.heap import _native
from leakcheck.heap.signals import reraise_from_handler

MISSING: Any = object()
_MAX_TEXT = 60
COLLECTIONS = (list, dict, tuple, set, frozenset, collections.deque)

is_a = _native.is_a

_read_name = type.__dict__["__name__"].__get__
_read_mro = type.__dict__["__mro__"].__get__
_read_namespace = type.__dict__["__dict__"].__get__


def lineage(cls: type) -> tuple[type, ...]:
    return _read_mro(cls) or ()


def class_members(cls: type) -> Any:
    return _read_namespace(cls)


def shorten(text: str, limit: int = _MAX_TEXT) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def type_name(item: object) -> str:
    return shorten(str.__str__(_read_name(type(item))))


def attributes(item: object) -> dict[Any, Any] | None:
    """Return the dict that holds the attributes of an instance, class or module."""
    if is_a(item, type) and not type.__dict__["__flags__"].__get__(item) & (1 << 9):
        return None  # a static type; asking for its dict could create one
    return _native.instance_dict(item)


def attribute(item: object, name: str) -> Any:
    """Return an attribute that is stored on `item` or its class, or MISSING."""
    if (own := attributes(item)) is not None and (value := dict.get(own, name, MISSING)) is not MISSING:
        return value
    local = sys.modules["_thread"]._local
    if is_a(item, local):
        return local.__getattribute__(item, "__dict__").get(name, MISSING)
    for cls in lineage(item if is_a(item, type) else type(item)):  # type: ignore[arg-type]
        value = class_members(cls).get(name, MISSING)
        if type(value) is MemberDescriptorType:
            return read_member(value, item)
        if value is not MISSING:
            return value
    return MISSING


def length(item: object) -> int | None:
    """Return how many items a built-in collection has, or None for anything else."""
    base: Any = next((base for base in COLLECTIONS if is_a(item, base)), None)
    return None if base is None else int(base.__len__(item))


def read_member(descriptor: Any, item: object) -> Any:
    try:
        return descriptor.__get__(item)
    except (AttributeError, TypeError, ValueError) as error:
        reraise_from_handler(error)
        return MISSING


def unwrap_cell(value: Any) -> Any:
    return read_member(CellType.__dict__["cell_contents"], value) if type(value) is CellType else value


def loaded(dotted: str) -> Any:
    """Return the object that "package.module.name.attribute" stands for, or MISSING. Imports nothing."""
    module, names = dotted, list[str]()
    while (found := sys.modules.get(module, MISSING)) is MISSING:
        module, dot, name = module.rpartition(".")
        if not dot:
            return MISSING
        names.insert(0, name)
    for name in names:
        if (found := attribute(found, name)) is MISSING:
            break
    return found


def loaded_types(*dotted: str) -> tuple[type, ...]:
    """Return those of the named classes whose modules are loaded."""
    return _loaded_types(dotted, len(sys.modules))


@functools.lru_cache(maxsize=64)
def _loaded_types(dotted: tuple[str, ...], module_count: int) -> tuple[type, ...]:
    return tuple(found for name in dotted if is_a(found := loaded(name), type))


def module_name(namespace: dict[Any, Any]) -> str:
    name = dict.get(namespace, "__name__")
    return shorten(name, 120) if type(name) is str else "<module>"


def key_text(key: object, depth: int = 0) -> str:
    """Return a dict key as the user would write it, or its type if it is not plain data."""
    if type(key) is str or type(key) is bytes:
        return shorten(repr(key[: _MAX_TEXT + 1]))
    if key is None or type(key) is bool or type(key) is float or (type(key) is int and abs(key) < 10**30):
        return repr(key)
    if type(key) is tuple and depth == 0 and len(key) <= 4:
        return shorten(f"({', '.join(key_text(item, 1) for item in key)}{',' * (len(key) == 1)})")
    return f"<{type_name(key)}>"


def describe(item: Any) -> str:
    """Return what an object is, for the right-hand side of a chain."""
    if type(item) is MethodType and type(item.__func__) is FunctionType:
        return f"method {shorten(item.__func__.__qualname__)}"
    if type(item) is FunctionType:
        return f"function {shorten(item.__qualname__)}"
    if is_a(item, type):
        return f"class {shorten(str.__str__(_read_name(item)))}"
    return "module" if is_a(item, ModuleType) else type_name(item)
