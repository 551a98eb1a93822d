"""The ways out of a leak that are particular to TensorFlow and Keras."""

from collections.abc import Iterator, Sequence
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.holder_table import KnownHolder
from leakcheck.reports.model import Kind
from leakcheck.tf import contents, functions, known_holders, private, tapes
from leakcheck.tf.private import need
from leakcheck.tf.tracked_types import tracked

TAPE = (
    "A GradientTape keeps every tensor that it recorded. Make a new tape for each step, or call tape.reset() "
    "inside its `with` block."
)
RETRACING = known_holders.TRACES.way_out
REMOVE = "Remove it from the collection when it has served."
OLD_GRAPH = "Every call adds ops to this long-lived graph. Build them once, then call graph.finalize()."
SWELLING = (
    "It gets larger and larger, as when tf.concat adds to it in every step. Keep a running total, or only "
    "the latest rows."
)
DEVICE_LEVEL = (
    "No Python tensor accounts for these bytes. Look for lookup tables made again and again, kept "
    "np.asarray(tensor) views, DLPack capsules and queues. To find their holder, put "
    "assert_no_device_growth around one step."
)
PROCESS_LEVEL = (
    "No tensor and no device accounts for it. After tf.random.set_seed, every eager random op adds a "
    "kernel to TensorFlow's cache: draw the numbers inside a tf.function. For NumPy arrays and other "
    "Python objects, try tracemalloc."
)

ALLOCATOR = (
    "No Python object holds these bytes. Likely causes: a dropped hash table or TextVectorization layer "
    "(build it once, or give the table experimental_is_anonymous=True), a queue that is filled and not "
    "drained, a resource with a shared_name, an open Session, or a buffer lent to another library."
)
REPLACED = "A buffer was replaced by a larger one, as when a table or TensorArray grows in place. "
BY_SORT = {
    "NumPy view": (
        "A view keeps the whole buffer of its tensor. Drop it when it has served, or copy out the few numbers "
        "that you need."
    ),
    "DLPack capsule": "A capsule keeps its tensor. Drop it when it has served, and what from_dlpack made of it.",
    "variable": "This variable grows in place. Bound its length, or assign it an empty value when done.",
    "tensor": "A tensor keeps a copy on each device that has used it. Hand the device a slice or tf.identity of it.",
}
PEAK = (
    "Drop intermediate tensors sooner, use smaller batches or tf.recompute_grad, or raise the limit. "
    "A peak counts whole chunks, so leave room for a fragmented heap."
)
_SWISH = "For swish on TensorFlow 2.22, `lambda x: x * tf.sigmoid(x)` will do."


def for_known_holder(row: KnownHolder, kind: Kind, trace_count: int, path: Sequence[Any] = ()) -> str:
    if kind == "first-use":
        return row.reason
    if kind == "leak" and trace_count:
        times = f"{trace_count} times" if trace_count > 1 else "again after the warm-up"
        return f"It was traced {times}, and keeps every trace. {row.way_out}"
    late = "But this was made after the warm-up." * (kind == "leak")
    swish = _SWISH * any(map(functions.is_swish_gradient, path))
    return " ".join(filter(None, (row.reason, late, row.way_out, swish)))


def from_path(above: Sequence[Any], edges: Sequence[str]) -> Iterator[str]:
    """`above` are the objects between a root and a survivor, and `edges` the names of the steps."""
    if not (above and private.is_loaded()):
        return
    if any(edge in private.KERAS_NODES for edge in edges):
        yield "A long-lived Keras layer remembers every model that is built on it. Build those models once."
    for item in above:
        if item is need("session_stack"):
            yield "The session is still open, and keeps its graph. Close it, or open it in a `with` statement."
        if item is need("graph_stack"):
            yield "The graph is still the default. Leave its as_default() block, or close its InteractiveSession."


def for_native_container() -> str:
    advice = (
        "A GradientTape is still open and records every op. Find the one that was entered and never exited."
    )
    return advice * (private.is_loaded() and tapes.is_any_open())


def for_late_variable(above: Sequence[Any]) -> str:
    advice = "A long-lived layer or model built this variable in the test. Build it earlier, or use warmup=1."
    return advice * any(safe_read.is_a(item, tracked().composites) for item in above)


def for_kept_tensor(name: str, tensor: Any) -> str:
    """A copy in NumPy would hide the leak and free nothing."""
    dtype, shape, _ = contents.layout_of(tensor) or (None, None, "")
    if dtype is None or not (dtype.is_floating or dtype.is_integer):
        return REMOVE
    if shape == ():
        return f"Keep {'float' if dtype.is_floating else 'int'}({name}), not the tensor."
    return (
        f"Keep only the number that you need, such as float(tf.reduce_mean({name})), or remove it after use."
    )
