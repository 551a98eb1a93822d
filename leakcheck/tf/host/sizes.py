"""What tensors, variables and graphs keep in native code. An op runs only to size a variable of open shape.

The figures for handles and graphs were measured on TensorFlow 2.22, by freeing them and reading the heap.
"""

import functools
import math
import weakref
from collections import Counter
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.collector import instances
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.heap.sizes import NativeSizes
from leakcheck.heap.weakset import WeakObjects
from leakcheck.tf import contents, private
from leakcheck.tf.memory import buffers, exact, runtime
from leakcheck.tf.private import need
from leakcheck.tf.tracked_types import tracked

_TENSOR, _VARIABLE = 630, 1860  # a handle and its bookkeeping, without the elements
_OP = 2600
_FUNCTION, _FUNCTION_OP = 30_000, 5000  # an op takes 3.6 KB until the function first runs, and then 7.3 KB
# A graph keeps each constant once. With its function it is 3 times, or 7 once that has run; before 2.19, 5 or 11.
_CONSTANT_COPIES, _CONSTANT_COPIES_BEFORE_2_19 = 4.5, 7.5
_FEW_CONSTANTS = 2**16  # bytes; for less, finding out whether the function is alive is not worth a census
_INLINE_TEXT = 22  # a string up to this long lies in the tensor's own buffer
_MOST_STRINGS = 1_000_000  # measuring a tensor's text copies it for a moment

_graphs: "weakref.WeakKeyDictionary[Any, tuple[int, int, int]]" = weakref.WeakKeyDictionary()


class NativeBytes(NamedTuple):
    """What some objects keep in native code."""

    nbytes: int
    estimated: int
    """The part that comes from a model and not from a buffer's size."""
    has_unknown: bool
    """Whether they include a table, a dataset or the like, whose size cannot be read."""


def native_types() -> tuple[type, ...]:
    return tracked().memory


class NativeCounter:
    """Weighs groups of objects that are let go of, and counts each buffer once over all of them."""

    def __init__(self, *, is_collecting: bool = False) -> None:
        """During a collection the heap cannot be listed, so a slice counts with all of its buffer."""
        self._counted: set[int] = set()
        self._is_collecting = is_collecting

    def weigh(self, items: Objects) -> NativeBytes:
        tensor_type = need("EagerTensor")
        tensors = [item for item in items if type(item) is tensor_type]
        others = (
            [item for item in items if type(item) is not tensor_type] if len(tensors) < len(items) else []
        )
        nbytes, estimated = self._of_tensors(tensors), _TENSOR * len(tensors)
        handles, has_unknown = set(), False
        has_graph = any(contents.noun(item) == "graph" for item in others)
        for item in others:
            if (noun := contents.noun(item)) == "graph":
                estimated += graph_bytes(item, is_collecting=self._is_collecting)
            elif noun == "tensor":
                estimated += 0 if has_graph else _OP
            elif (handle := buffers.handle_of(item)) is not None and id(handle) not in handles:
                handles.add(id(handle))
                _, size = contents.size_of(item) if self._is_collecting else buffers.size_now(item)
                nbytes, estimated = nbytes + size, estimated + _VARIABLE
                has_unknown |= self._is_collecting and buffers.has_open_shape(item)
        for tensor in tensors:
            if not (dtype := tensor.dtype).is_numeric and not dtype.is_bool and id(tensor) not in handles:
                text = _text_bytes(tensor) if dtype.name == "string" else None
                nbytes, has_unknown = nbytes + (text or 0), has_unknown or text is None
        return NativeBytes(nbytes + estimated, estimated, has_unknown)

    def _of_tensors(self, tensors: list[Any]) -> int:
        """A buffer goes with these tensors unless something else shares it. A slice keeps all of its buffer."""
        nbytes, sizes, holders, references = 0, dict[int, int](), Counter[int](), Counter[int]()
        sliced = set()
        for tensor in tensors:
            found, own = _buffers_of(tensor), contents.size_of(tensor)[1]
            nbytes += 0 if found else own
            for _, address, size, _, _, count in found:
                sizes[address], references[address] = size, max(references[address], count)
                holders[address] += buffers.TENSOR_REFERENCES
                if own and size > 2 * own + _TENSOR:
                    sliced.add(address)
        shared = {address for address in sizes if references[address] > holders[address]}
        # A slice has a count of its own, so only a census shows who else has the buffer.
        if sliced and not self._is_collecting:
            going = set(map(id, tensors))
            staying = (other for other in instances((need("EagerTensor"),)) if id(other) not in going)
            shared |= sliced.intersection(found[1] for other in staying for found in _buffers_of(other))
        freed = sizes.keys() - shared - self._counted
        self._counted |= freed
        return nbytes + sum(sizes[address] for address in freed)


def own_bytes(item: Any) -> int:
    """Return about what a tensor, variable or graph keeps, whoever shares it. A slice keeps all of its buffer."""
    if contents.noun(item) == "graph":
        return graph_bytes(item)
    found = _buffers_of(item) if type(item) is need("EagerTensor") else ()
    return _TENSOR + (sum(buffer[2] for buffer in found) or contents.size_of(item)[1])


def heap_sizes(older: WeakObjects | None = None) -> NativeSizes:
    """Return what every live tensor, variable and graph keeps in the process's heap, and not on a GPU.

    If the `older` ones are given, it returns the new ones alone.
    """
    if not (types := tracked().sampled):
        return NativeSizes()
    sizes, counted = {}, set[int]()
    for item in instances(types):
        if older is not None and item in older:
            continue
        if type(item) is types[0]:
            found = _buffers_of(item) or [("cpu", id(item), _host_bytes(item), 0, 0, 0)]
            on_host = {address: size for name, address, size, *_ in found if "cpu" in name.lower()}
            sizes[id(item)] = _TENSOR + sum(
                size for address, size in on_host.items() if address not in counted
            )
            counted.update(on_host)
        elif contents.noun(item) == "graph":
            sizes[id(item)] = graph_bytes(item)
        elif (handle := buffers.handle_of(item)) is not None and id(handle) not in counted:
            counted.add(id(handle))
            sizes[id(item)] = _VARIABLE + _host_bytes(item)
    return NativeSizes(types, sizes, are_new=older is not None)


def graph_bytes(graph: Any, *, is_collecting: bool = False) -> int:
    """Estimate a graph's native half from its ops and constants."""
    if safe_read.attribute(graph, private.GRAPH_KEY) is safe_read.MISSING:
        return 0  # its __init__ has not made the native half yet
    if (known := _graphs.get(graph)) is None or known[0] != graph.version:
        ops = graph.get_operations()
        constants = sum(_constant_bytes(op) for op in ops if op.type == "Const")
        known = _graphs[graph] = (graph.version, len(ops), constants)
    _, count, constants = known
    if not graph.building_function:
        return _OP * count + constants
    if constants < _FEW_CONSTANTS or is_collecting or _has_its_function(graph):
        is_older = runtime.tf().__version__.startswith(("2.16.", "2.17.", "2.18."))
        constants = int(constants * (_CONSTANT_COPIES_BEFORE_2_19 if is_older else _CONSTANT_COPIES))
    return _FUNCTION + _FUNCTION_OP * count + constants


def _has_its_function(graph: Any) -> bool:
    names = runtime.eager_context().list_function_names() if runtime.is_running() else ()
    return id(graph) in _graphs_of_functions(frozenset(names))


@functools.lru_cache(maxsize=1)
def _graphs_of_functions(names: frozenset[str]) -> set[int]:
    """Each function has a name of its own. So the census stands for as long as `names` do."""
    functions = instances((need("AtomicFunction"),))
    return {id(safe_read.attribute(each, private.FUNCTION_GRAPH)) for each in functions}


def _constant_bytes(op: Any) -> int:
    value = op.outputs[0]
    dimensions, is_unknown = private.read(value, private.SYMBOLIC_SHAPE)
    return 0 if is_unknown else math.prod(dimensions) * int(value.dtype.size)


def _host_bytes(item: Any) -> int:
    device, nbytes = contents.size_of(item) if contents.is_eager_tensor(item) else buffers.size_now(item)
    return nbytes if device.startswith("CPU") else 0


def _buffers_of(tensor: Any) -> list[tuple[str, int, int, int, int, int]]:
    """It is empty for a tensor that borrows NumPy's memory, and on a TensorFlow that cannot be asked."""
    return [] if (native := exact.tensor_buffers()) is None else native.of(tensor)


def _text_bytes(tensor: Any) -> int | None:
    try:
        if not tensor.backing_device.endswith("CPU:0") or tensor.shape.num_elements() > _MOST_STRINGS:
            return None
        text = private.read(tensor, private.TENSOR_VIEW)()
        lengths = map(len, [text] if isinstance(text, bytes) else text.flat)
        return sum(length for length in lengths if length > _INLINE_TEXT)
    except Exception as error:  # it is the result of an asynchronous op that failed
        reraise_from_handler(error)
        return None
