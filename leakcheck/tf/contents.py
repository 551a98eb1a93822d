"""What a tensor, variable or graph is and how much memory it holds. No op runs and no value is read."""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

from leakcheck.heap import safe_read
from leakcheck.heap.safe_read import is_a
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.tf import private
from leakcheck.tf.functions import is_tf_function, tensor_text
from leakcheck.tf.memory import exact
from leakcheck.tf.private import need

_NOUNS = ("tensor", "variable", "graph", "shape")
_UNSIZED = ("string", "resource", "variant")


class Weight(NamedTuple):
    """How many objects of each sort some survivors are, and their bytes by device."""

    objects: tuple[tuple[str, int], ...]
    devices: tuple[tuple[str, int], ...]
    counted: list[Any]
    """The items that `objects` counts."""


def noun(item: object) -> str:
    if type(item) is need("EagerTensor"):
        return "tensor"
    for name, word in (("Tensor", "tensor"), ("Variable", "variable"), ("Graph", "graph")):
        if is_a(item, need(name)):
            return word
    return "shape"


def is_eager_tensor(item: object) -> bool:
    return type(item) is need("EagerTensor")


def serial_of(item: object) -> int:
    """Return a number that is higher for a later eager tensor, and 0 for anything else."""
    return int(private.read(item, private.TENSOR_SERIAL)) if is_eager_tensor(item) else 0


def is_symbolic(item: object) -> bool:
    return type(item) is not need("EagerTensor") and is_a(item, need("Tensor"))


@functools.lru_cache(maxsize=64)
def _short_device(name: str) -> str:
    return name.rpartition("device:")[2]


def layout_of(item: Any) -> tuple[Any, tuple[int | None, ...] | None, str] | None:
    """Return the dtype, shape and, if it is eager, device of a tensor or variable."""
    try:
        if type(item) is need("EagerTensor"):
            return item.dtype, getattr(item, private.TENSOR_SHAPE)(), _short_device(item.backing_device)
        handle = safe_read.attribute(item, private.VARIABLE_HANDLE)
        device = _short_device(handle.device) if type(handle) is need("EagerTensor") else ""
        shape = item.shape
        return item.dtype, None if shape.rank is None else tuple(shape.as_list()), device
    except Exception as error:  # half built, or the result of an asynchronous op that failed
        reraise_from_handler(error)
        return None


def size_of(item: Any) -> tuple[str, int]:
    """Return the device and bytes of an eager tensor or variable. Strings and unknown shapes count as nothing."""
    layout = layout_of(item) if noun(item) in ("tensor", "variable") else None
    if layout is None:
        return "", 0
    dtype, shape, device = layout
    if not device or shape is None or None in shape or dtype.name in _UNSIZED:
        return device, 0
    return device, math.prod(cast("tuple[int, ...]", shape)) * dtype.size


def _buffer_of(item: Any, device: str) -> int:
    """Return what tells the memory of `item` from others'. tf.identity and tf.reshape share their input's."""
    if (
        type(item) is need("EagerTensor")
        and not device.startswith("CPU")
        and (native := exact.tensor_buffers())
    ):
        return next((address for _, address, *_ in native.of(item)), id(item))
    if type(item) is need("EagerTensor") and device.startswith("CPU"):  # elsewhere a view would be a copy
        try:
            return int(getattr(item, private.TENSOR_VIEW)().__array_interface__["data"][0])
        except Exception as error:
            reraise_from_handler(error)
            return id(item)
    return id(safe_read.attribute(item, private.VARIABLE_HANDLE) if noun(item) == "variable" else item)


def _parts(item: Any) -> Iterable[Any]:
    yield safe_read.attribute(item, private.VARIABLE_HANDLE)
    components = safe_read.attribute(item, private.VARIABLE_COMPONENTS)
    if type(components) is tuple:
        yield from components


class ByteCounter:
    """Weighs groups of survivors, counting each byte once over all of them."""

    def __init__(self) -> None:
        self._counted: dict[int, int] = {}

    def weigh(self, items: list[Any], shown: set[int]) -> Weight:
        """A variable's parts and a graph's tensors count as that variable or graph, unless their ids are `shown`."""
        nouns = [noun(item) for item in items]
        parts = {id(p) for n, word in enumerate(nouns) if word == "variable" for p in _parts(items[n])}
        has_graph = "graph" in nouns
        objects, counted = dict.fromkeys(_NOUNS, 0), []
        devices: dict[str, int] = {}
        for item, word in zip(items, nouns, strict=True):
            symbolic = is_symbolic(item)
            if id(item) in shown or not (id(item) in parts or (symbolic and has_graph)):
                objects[word] += 1
                counted.append(item)
            device, nbytes = ("", 0) if symbolic else size_of(item)
            if nbytes:
                buffer = _buffer_of(item, device)
                if nbytes > (known := self._counted.get(buffer, 0)):
                    devices[device] = devices.get(device, 0) + nbytes - known
                    self._counted[buffer] = nbytes
        by_noun = tuple([pair for pair in objects.items() if pair[1]])
        return Weight(by_noun, tuple(sorted(devices.items())), counted)


def describe(item: Any) -> str | None:
    """Return "EagerTensor float32[64,64] on GPU:0" and the like, or None for an object that is not TensorFlow's."""
    if not private.is_loaded():
        return None
    is_eager = type(item) is need("EagerTensor")
    if not is_eager and is_tf_function(item):
        return "tf.function"
    name = safe_read.type_name(item)
    if not is_eager and is_a(item, safe_read.loaded_types(*private.KERAS_TYPES["variable"])):
        item = safe_read.attribute(item, private.KERAS_VALUE)
    if noun(item) not in ("tensor", "variable") or (layout := layout_of(item)) is None:
        return None
    dtype, shape, device = layout
    return f"{name} {tensor_text(dtype, shape)}" + (f" on {device}" if device else "")


def op_count(item: Any) -> int:
    """Return the ops in a graph that can grow for ever. A function's graph grows only while it is traced."""
    # A graph whose __init__ has not got this far has no native half, and reading it would crash.
    if (
        not safe_read.is_a(item, need("Graph"))
        or safe_read.attribute(item, private.GRAPH_KEY) is safe_read.MISSING
    ):
        return 0
    return 0 if item.building_function else int(item.version)
