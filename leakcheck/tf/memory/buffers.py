"""Which allocations a tensor or variable holds."""

import contextlib
import math
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.meters.reading import CHUNK, Buffer, in_chunks
from leakcheck.tf import contents, private
from leakcheck.tf.memory import exact, graph_bytes, runtime
from leakcheck.tf.memory.names import CPU, allocator_name
from leakcheck.tf.private import need

TENSOR_REFERENCES = 2
"""An eager tensor holds its buffer twice, so that no op writes its result there. A variable holds it once."""

_LARGEST_READ = 256 * 2**20  # reading a variable that has been gathered from copies it, for a moment
_STRING_BYTES = 24  # for each element; longer text lies outside the allocator
_HANDLES = ("resource", "variant")


def handle_of(variable: object) -> Any:
    """Return the eager tensor that stands for a variable, or None for one in a graph."""
    handle = safe_read.attribute(variable, private.VARIABLE_HANDLE)
    return handle if type(handle) is need("EagerTensor") else None


def resource_device(tensor: Any) -> str:
    """Return the device of the variable, table, queue or dataset that `tensor` is a handle to, if it is one."""
    return allocator_name(tensor.device.rpartition("device:")[2]) if tensor.dtype.name in _HANDLES else ""


def of_tensor(tensor: Any) -> tuple[Buffer, ...]:
    """Return its own buffer, and the mirrors that ops and `.numpy()` have left on other devices."""
    if (native := exact.tensor_buffers()) is None:
        return _guess_tensor(tensor)
    return tuple(
        Buffer(allocator, address, serial, nbytes, chunk or nbytes, references)
        for allocator, address, nbytes, chunk, serial, references in native.of(tensor)
    )


def of_variable(variable: Any) -> tuple[Buffer, ...]:
    """Return the buffer of its value. It runs an op."""
    if (handle := handle_of(variable)) is None or handle.is_packed:
        return ()
    device, nbytes = size_now(variable)
    # A handle on another machine has no buffer here.
    if nbytes > _LARGEST_READ or exact.tensor_buffers() is None or not of_tensor(handle):
        return _guess(handle, device, nbytes)
    if (value := run_unseen("ReadVariableOp", handle, dtype=variable.dtype)) is None:
        return ()
    found = [buffer._replace(references=buffer.references - TENSOR_REFERENCES) for buffer in of_tensor(value)]
    if all(buffer.references for buffer in found):
        return tuple(found)
    # It is copied on every read, so it shares with nobody.
    return _guess(handle, device, nbytes, references=1)


def size_now(variable: Any) -> tuple[str, int]:
    """Return its device and bytes. It runs an op if its shape is open."""
    device, nbytes = contents.size_of(variable)
    if not nbytes and has_open_shape(variable) and (handle := handle_of(variable)) is not None:
        shape = run_unseen("VariableShape", handle, out_type=runtime.tf().int64)
        nbytes = 0 if shape is None else math.prod(shape.numpy().tolist()) * variable.dtype.size
    return device, nbytes


def has_open_shape(variable: Any) -> bool:
    """Whether it can grow with no new object, and within its chunk."""
    try:
        return not variable.shape.is_fully_defined()
    except AttributeError:  # half built
        return False


def allocator_of_probe(probe: Any, nbytes: int) -> list[str]:
    """Return the name of the allocator of a new, unshared tensor, if TensorFlow describes that one as expected."""
    found = of_tensor(probe)
    if [(buffer.nbytes, buffer.references) for buffer in found] != [(nbytes, TENSOR_REFERENCES)]:
        exact.distrust_tensor_buffers()
        return []
    return [found[0].allocator]


def can_hold_more(items: list[Any]) -> bool:
    """Whether one of these survivors is a graph, dataset or resource, whose native bytes Python cannot count."""
    return _has_resources(items) or any(map(_is_in_a_graph, items))


def most_besides(items: list[Any]) -> float:
    """Return the most that these survivors can hold beyond their buffers."""
    return math.inf if _has_resources(items) else graph_bytes.most_kept_by(filter(_is_in_a_graph, items))


def _is_in_a_graph(item: object) -> bool:
    return contents.noun(item) == "graph" or contents.is_symbolic(item)


def _has_resources(items: list[Any]) -> bool:
    of_variables = {id(handle_of(item)) for item in items if contents.noun(item) == "variable"}
    tensors = (item for item in items if type(item) is need("EagerTensor") and id(item) not in of_variables)
    return any(resource_device(tensor) and not tensor.is_packed for tensor in tensors)


def run_unseen(op: str, handle: Any, **dtypes: Any) -> Any:
    """No tape or op callback sees this op. It runs at once, or its failure would fail the test's queued ops."""
    context = runtime.eager_context()
    attributes = tuple(part for name, dtype in dtypes.items() for part in (name, dtype.as_datatype_enum))
    at_once = need("execution_mode")(0) if context.is_async() else contextlib.nullcontext()
    try:
        with at_once:
            return need("quick_execute")(op, 1, [handle], attributes, context)[0]
    except runtime.errors():
        return None


def _guess_tensor(tensor: Any) -> tuple[Buffer, ...]:
    device, nbytes = contents.size_of(tensor)
    if device and tensor.dtype.name == "string":
        return _guess(tensor, CPU, _STRING_BYTES * tensor.shape.num_elements())
    # A handle is a small C++ object in the CPU's allocator, whatever its device.
    return _guess(tensor, CPU, CHUNK) if resource_device(tensor) else _guess(tensor, device, nbytes)


def _guess(tensor: object, device: str, nbytes: int, references: int = 0) -> tuple[Buffer, ...]:
    guess = Buffer(allocator_name(device), id(tensor), nbytes, nbytes, in_chunks(nbytes), references, True)
    return (guess,) if nbytes else ()
