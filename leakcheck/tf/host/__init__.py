"""What TensorFlow keeps in the process's heap."""

from leakcheck.tf.host.causes import (
    PYTHON_OBJECTS,
    Cause,
    cause_of,
    cause_of_counter,
    counters,
    has_data_buffer,
)
from leakcheck.tf.host.sizes import (
    NativeBytes,
    NativeCounter,
    graph_bytes,
    heap_sizes,
    native_types,
    own_bytes,
)

__all__ = [
    "PYTHON_OBJECTS",
    "Cause",
    "NativeBytes",
    "NativeCounter",
    "cause_of",
    "cause_of_counter",
    "counters",
    "graph_bytes",
    "has_data_buffer",
    "heap_sizes",
    "native_types",
    "own_bytes",
]
