"""Whose code made an object or set an attribute: the user's, or that of TensorFlow and its libraries."""

import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.tf.libraries import is_framework

_FRAME_FIELDS = {
    types.GeneratorType: "gi_frame",
    types.CoroutineType: "cr_frame",
    types.AsyncGeneratorType: "ag_frame",
}
_names: "weakref.WeakKeyDictionary[type, frozenset[str]]" = weakref.WeakKeyDictionary()


class Origin(NamedTuple):
    """Where a function, frame or class was defined. An instance has the origin of its class."""

    module: str
    name: str

    @property
    def author(self) -> Literal["framework", "python", "user"]:
        package = self.module.partition(".")[0]
        if is_framework(self.module) or package == "pybind11_builtins":
            return "framework"
        return "python" if package in sys.stdlib_module_names else "user"

    def __str__(self) -> str:
        return self.name if self.module == "builtins" else f"{self.module}.{self.name}"


def origin_of(item: Any) -> Origin:
    if field := next((name for kind, name in _FRAME_FIELDS.items() if type(item) is kind), None):
        item = getattr(item, field) or item
    if type(item) is types.FrameType:
        return Origin(safe_read.module_name(item.f_globals), f"{item.f_code.co_name}()")
    if type(item) is types.FunctionType:  # its own module and name may be copies of what it wraps
        return Origin(safe_read.module_name(item.__globals__), item.__code__.co_name)
    cls = item if safe_read.is_a(item, type) else type(item)
    module, name = (safe_read.read_member(vars(type)[key], cls) for key in ("__module__", "__name__"))
    return Origin(module if type(module) is str else "builtins", safe_read.shorten(str.__str__(name)))


def framework_bases(cls: type) -> list[type]:
    return [base for base in safe_read.lineage(cls) if origin_of(base).author == "framework"]


def is_named_by(bases: list[type], attribute: str) -> bool:
    """Whether the code of one of these classes mentions `attribute`."""
    for base in bases:
        if base not in _names:
            members = dict(safe_read.class_members(base))
            _names[base] = frozenset(members).union(*map(_mentions, members.values()))
    return any(attribute in _names[base] for base in bases)


def _mentions(member: Any) -> Iterator[str]:
    seen, waiting = set(), [member]
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen.add(id(item))
        if type(item) is str:
            yield item
        elif type(item) is types.CodeType:
            waiting += (*item.co_names, *item.co_consts)
        elif type(item) is types.FunctionType:
            waiting += (item.__code__, item.__dict__.get("__wrapped__"))
        elif type(item) is property:
            waiting += (item.fget, item.fset)
        elif type(item) is classmethod or type(item) is staticmethod:
            waiting.append(item.__func__)
