"""The types of TensorFlow and Keras that a check looks for."""

import functools
import sys
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.holder_table import TABLE
from leakcheck.tf import private
from leakcheck.tf.private import need


class TrackedTypes(NamedTuple):
    """The types that are looked for, by their part in a check."""

    memory: tuple[type, ...] = ()
    """Tensors, variables and graphs. A new one that stays alive is a survivor."""
    shapes: tuple[type, ...] = ()
    """They hold no tensor memory, and count only if a reference to one is unaccounted for."""
    composites: tuple[type, ...] = ()
    """Models, functions and the like. A chain ends at a new one instead of listing its parts."""
    suspects: tuple[type, ...] = ()
    """`memory` and `shapes`."""
    watched: tuple[type, ...] = ()
    """All of them."""
    sampled: tuple[type, ...] = ()
    """`memory` without symbolic tensors: there are thousands, and a graph's count of ops stands for them."""


_NONE = TrackedTypes()
_COMPOSITES = ("Function", "ConcreteFunction", "Module", "Dataset", "Iterator", "CompositeTensor", "Session")


def suspects() -> tuple[type, ...]:
    """Return `tracked().suspects`, which depends on TensorFlow alone and is quick to get."""
    return _tensorflow_types().suspects if private.is_loaded() else ()


def tracked() -> TrackedTypes:
    """Return the types of the libraries that are loaded now."""
    return _types_given(len(sys.modules), len(TABLE.rows), id(TABLE.rows)) if private.is_loaded() else _NONE


def watched_types() -> tuple[type, ...]:
    return tracked().watched


@functools.cache
def _tensorflow_types() -> TrackedTypes:
    memory = (need("Tensor"), need("Variable"), need("Graph"))
    shapes = (need("TensorShape"), need("Dimension"))
    return TrackedTypes(
        memory,
        shapes,
        tuple(map(need, _COMPOSITES)),
        memory + shapes,
        sampled=(need("EagerTensor"), *memory[1:]),
    )


@functools.lru_cache(maxsize=1)
def _types_given(module_count: int, row_count: int, table: int) -> TrackedTypes:
    base = _tensorflow_types()
    keras = safe_read.loaded_types(*(name for names in private.KERAS_TYPES.values() for name in names))
    composites = tuple(
        dict.fromkeys(base.composites + keras + tuple(owner for owner, _ in TABLE.owner_rows()))
    )
    return base._replace(composites=composites, watched=base.suspects + composites)


def hidden_members() -> list[Any]:
    """Return the descriptors of the references that a tensor may hide from the collector."""
    members = vars(need("EagerTensor")) if private.is_loaded() else {}
    return [members[name] for name in private.TENSOR_HIDDEN if name in members]


def clear_caches() -> None:
    """Empty TensorFlow's caches of scalars, zeros and ones."""
    if (context := private.existing_context()) is not None:
        private.read(context, private.CLEAR_CACHES)()
