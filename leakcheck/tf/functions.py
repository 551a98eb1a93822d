"""tf.functions and their traces."""

import sys
import types
from typing import Any, TypeVar

from leakcheck.heap import safe_read
from leakcheck.reports.model import Trace
from leakcheck.tf import private
from leakcheck.tf.libraries import is_framework
from leakcheck.tf.private import need

_F = TypeVar("_F")
_PLAIN = (str, bytes, int, float)


def unconverted(function: _F) -> _F:
    """Keep AutoGraph from rewriting a function of ours when a `tf.function` calls it."""
    setattr(function, private.AUTOGRAPH_DONE, None)
    return function


def is_tf_function(item: object) -> bool:
    """A `functools.wraps` wrapper counts too: it has copied the tf.function's attributes, and so shares its cache."""
    if type(item) is types.FunctionType:
        return private.FUNCTION_CACHE in item.__dict__
    return safe_read.is_a(item, need("Function"))


def is_trace(item: object) -> bool:
    return safe_read.is_a(item, need("ConcreteFunction"))


def traces(function: Any) -> list[Any]:
    """The cache's own methods would hash every signature, which is slow and can run the user's code."""
    cache = private.read(function, private.FUNCTION_CACHE)
    return list(dict.values(private.read(cache, private.CACHED_TRACES)))


def traces_of(function: Any) -> list[Any]:
    """The same for any instance of `function_types`, even a half-built one."""
    return (
        [] if safe_read.attribute(function, private.FUNCTION_CACHE) is safe_read.MISSING else traces(function)
    )


def function_types() -> tuple[type, ...]:
    return (need("Function"),)


def trace_types() -> tuple[type, ...]:
    return (need("ConcreteFunction"),)


def is_library_function(function: Any) -> bool:
    """Whether a library defined it, so that the user can give it no signature."""
    is_plain = type(function) is types.FunctionType  # on Python 3.14 its module is behind a getter
    return is_framework(function.__module__ if is_plain else safe_read.attribute(function, "__module__"))


def is_swish_gradient(item: Any) -> bool:
    """Whether `item` is a function that tf.custom_gradient made around the gradient of swish."""
    if type(item) is not types.FunctionType:
        return False
    cells = dict(zip(item.__code__.co_freevars, item.__closure__ or (), strict=True))
    gradient = safe_read.unwrap_cell(cells.get(private.CUSTOM_GRADIENT))
    return is_library_function(gradient) and gradient.__qualname__.startswith("swish")


def describe_trace(trace: Any) -> Trace:
    """Return what a trace was made for: "float32[4,64], True". Objects show as their type, in angle brackets."""
    tf = sys.modules["tensorflow"]
    leaves = tf.nest.flatten(trace.structured_input_signature, expand_composites=True)
    has_objects = not all(leaf is None or safe_read.is_a(leaf, (tf.TensorSpec, *_PLAIN)) for leaf in leaves)
    return Trace(safe_read.shorten(", ".join(map(_argument_text, leaves)), 200), has_objects)


def _argument_text(leaf: Any) -> str:
    if not safe_read.is_a(leaf, sys.modules["tensorflow"].TensorSpec):
        return safe_read.key_text(leaf)
    return tensor_text(leaf.dtype, None if leaf.shape.rank is None else leaf.shape.as_list())


def tensor_text(dtype: Any, shape: Any) -> str:
    dimensions = "..." if shape is None else ",".join("?" if n is None else str(n) for n in shape)
    return f"{dtype.name}[{safe_read.shorten(dimensions)}]"
