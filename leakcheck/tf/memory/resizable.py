"""Variables whose shape is not fixed. They can grow with no new object, and within their chunk."""

import math
import weakref
from collections import Counter
from typing import Any, NamedTuple

from leakcheck.heap import plain
from leakcheck.heap.collector import instances
from leakcheck.heap.own import Objects
from leakcheck.tf import private, weigh
from leakcheck.tf.memory import runtime
from leakcheck.tf.memory.names import allocator_name
from leakcheck.tf.private import need

_MAX_STATES = 256
_known: dict[int, weakref.ref[Any]] = {}
_states: set[object] = set()


class Size(NamedTuple):
    variable: weakref.ref[Any]
    device: str
    nbytes: int


def sizes(state: object = None) -> dict[int, Size]:
    """Return the present size of each such variable, by id.

    Finding them takes a census. `state`, the allocators' levels, spares it if it has been seen before.
    """
    if state is None or state not in _states:
        if len(_states) >= _MAX_STATES:
            _states.clear()
        _states.add(state)
        _known.clear()
        _known.update((id(v), weakref.ref(v)) for v in instances((need("Variable"),)) if _is_resizable(v))
    return again({key: Size(reference, "", 0) for key, reference in _known.items()})


def again(earlier: dict[int, Size]) -> dict[int, Size]:
    """Return the present sizes of the same variables."""
    measured = ((key, size_of(size.variable())) for key, size in earlier.items())
    return {key: size for key, size in measured if size is not None}


def tensor_bytes() -> Counter[str]:
    """Return the size of all eager tensors and resizable variables, by allocator. It takes a census."""
    totals = Counter[str]()
    tensors: Objects = instances((need("EagerTensor"),))
    for device, nbytes in [*map(weigh.size_of, tensors), *(size[1:] for size in sizes().values())]:
        totals[allocator_name(device)] += nbytes
    return totals


def _is_resizable(variable: Any) -> bool:
    if type(plain.attribute(variable, private.VARIABLE_HANDLE)) is not need("EagerTensor"):
        return False
    try:
        return not variable.shape.is_fully_defined() and variable.dtype.size > 0
    except Exception:  # half built
        return False


def size_of(variable: Any) -> Size | None:
    """Return the present size of a resizable variable. It runs an op."""
    if not _is_resizable(variable):
        return None
    handle = plain.attribute(variable, private.VARIABLE_HANDLE)
    device = handle.device.rpartition("device:")[2]
    try:
        with runtime.eagerly_on(handle.device):
            shape = runtime.tf().raw_ops.VariableShape(input=handle, out_type="int64").numpy().tolist()
    except runtime.errors():
        return None
    return Size(weakref.ref(variable), allocator_name(device), math.prod(shape) * variable.dtype.size)
