"""The types of TensorFlow and Keras that a check looks for."""

import functools
import sys
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.tf import holder_table, private
from leakcheck.tf.private import need


class Kinds(NamedTuple):
    memory: tuple[type, ...] = ()
    """Tensors, variables and graphs. A new one that stays alive is a survivor."""
    shapes: tuple[type, ...] = ()
    """They hold no tensor memory, and count only if a reference to one is unaccounted for."""
    wholes: tuple[type, ...] = ()
    """Models, functions and the like. A chain ends at a new one instead of listing its parts."""
    suspects: tuple[type, ...] = ()
    """`memory` and `shapes`."""
    watched: tuple[type, ...] = ()
    """All of them."""


_NONE = Kinds()
_WHOLES = ("Function", "ConcreteFunction", "Module", "Dataset", "Iterator", "CompositeTensor", "Session")


def suspects() -> tuple[type, ...]:
    """Return `kinds().suspects`, which depends on TensorFlow alone and is quick to get."""
    return _tensorflow_kinds().suspects if private.is_loaded() else ()


def kinds() -> Kinds:
    """Return the types of the libraries that are loaded now."""
    return _kinds_given(len(sys.modules), holder_table.revision) if private.is_loaded() else _NONE


@functools.cache
def _tensorflow_kinds() -> Kinds:
    memory = (need("Tensor"), need("Variable"), need("Graph"))
    shapes = (need("TensorShape"), need("Dimension"))
    return Kinds(memory, shapes, tuple(map(need, _WHOLES)), memory + shapes)


@functools.lru_cache(maxsize=1)
def _kinds_given(module_count: int, table_revision: int) -> Kinds:
    base = _tensorflow_kinds()
    keras = safe_read.loaded_types(*(name for names in private.KERAS_TYPES.values() for name in names))
    wholes = tuple(dict.fromkeys(base.wholes + keras + holder_table.owner_types()))
    return base._replace(wholes=wholes, watched=base.suspects + wholes)


def hidden_members() -> list[Any]:
    """Return the descriptors of the references that a tensor may hide from the collector."""
    members = vars(need("EagerTensor")) if private.is_loaded() else {}
    return [members[name] for name in private.TENSOR_HIDDEN if name in members]


def clear_caches() -> None:
    """Empty TensorFlow's caches of scalars, zeros and ones."""
    if private.is_loaded() and (context := need("context_safe")()) is not None:
        private.read(context, private.CLEAR_CACHES)()
