"""Names the very container that grows, the same on every run."""

import types
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.stacks import module_of
from leakcheck.tf import is_library

_FIXED_ITEMS = 32  # in a larger collection, an index or key is data and not a part of the program


def full_name(chains: Chains, node: int) -> str:
    """Return the name of `node`, through the dicts and lists above it: "app.ROUTES['reload'].versions".

    What only a library's running function refers to is named after the first object of the user's on the way.
    """
    objects, name = chains.forest.objects, ""
    root = objects[chains.roots[node]]
    is_unnamed = type(root) is types.FrameType and is_library_frame(root)
    above: object = None
    for step, text, is_item in chains.steps(node):
        item = objects[step] if step >= 0 else None
        name += text if not is_item or _has_fixed_keys(above) else "[*]"
        if is_unnamed and is_users_instance(item):
            name, is_unnamed = f"<instance of {type(item).__module__}.{type(item).__qualname__}>", False
        if safe_read.is_a(item, safe_read.loaded_types("logging.Manager")):
            name = "logging.Logger.manager"  # every logger leads to it, so chance picks the way
        if step < 0:
            break
        above = item
    return name


def is_library_frame(frame: types.FrameType) -> bool:
    return is_library(module_of(frame))


def is_users_instance(item: object) -> bool:
    module = safe_read.attribute(type(item), "__module__")
    return type(module) is str and module != "builtins" and not is_library(module)


def _has_fixed_keys(collection: object) -> bool:
    if (length := safe_read.length(collection)) is None:
        return True  # the step has no key
    table: Any = collection if safe_read.is_a(collection, dict) else {}
    return length <= _FIXED_ITEMS and all(type(key) is str for key in list(dict.keys(table)))
