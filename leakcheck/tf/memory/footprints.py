"""Which allocations Python objects stand for."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from leakcheck.heap import plain
from leakcheck.tf import private, weigh
from leakcheck.tf.memory import constants, resizable, views
from leakcheck.tf.memory.names import CPU, allocator_name
from leakcheck.tf.private import need

HANDLE_BYTES = 256
"""A resource or variant scalar is a small C++ object in the CPU's allocator, whatever its device."""

_STRING_BYTES = 24  # for each element; longer text lies outside the allocator


class Footprint(NamedTuple):
    device: str
    nbytes: int
    address: int | None = None
    is_handle: bool = False
    """Then `nbytes` is an upper bound."""


class Footprints(NamedTuple):
    known: list[Footprint]
    has_more: bool
    """Whether one of the objects, such as a graph or a dataset, can hold more besides."""
    has_resources: bool
    """Whether that can be any amount, whatever the graphs are like."""


def footprints(items: Iterable[Any]) -> Footprints:
    """Return the footprints of new tensors, variables and graphs."""
    eager, variables, has_graphs, has_resources = {}, {}, False, False
    for item in items:
        noun = weigh.noun(item)
        if type(item) is need("EagerTensor"):
            eager[id(item)] = item
        elif noun == "variable":
            variables[id(plain.attribute(item, private.VARIABLE_HANDLE))] = item
        else:
            has_graphs |= noun != "shape"
    known = []
    for (
        key,
        tensor,
    ) in eager.items():  # a variable whose handle is not among them is a new name for an old one
        if tensor.dtype.name in ("resource", "variant"):
            known.append(Footprint(CPU, HANDLE_BYTES, is_handle=True))
            has_resources |= key not in variables and not tensor.is_packed
        known.append(_of_variable(variables[key]) if key in variables else _of_tensor(tensor))
    return Footprints(
        [footprint for footprint in known if footprint.nbytes], has_graphs or has_resources, has_resources
    )


def most_besides(items: list[Any]) -> float:
    """Return the most that `items` can hold beyond their known footprints."""
    if footprints(items).has_resources:
        return math.inf
    return constants.most_kept_by(i for i in items if weigh.noun(i) == "graph" or weigh.is_symbolic(i))


def _of_variable(variable: Any) -> Footprint:
    device, nbytes = weigh.size_of(variable)
    if not nbytes and (size := resizable.size_of(variable)):
        nbytes = size.nbytes
    return Footprint(allocator_name(device), nbytes)


def _of_tensor(tensor: Any) -> Footprint:
    device, nbytes = weigh.size_of(tensor)
    if device and tensor.dtype.name == "string":
        return Footprint(CPU, _STRING_BYTES * tensor.shape.num_elements())
    if not nbytes or allocator_name(device) != CPU:  # elsewhere a view would be a copy
        return Footprint(device, nbytes)
    try:
        pin = views.pin_of(private.read(tensor, private.TENSOR_VIEW)())
    except Exception:  # NumPy has no such dtype
        pin = None
    return Footprint(CPU, nbytes, pin.address if pin else None)
