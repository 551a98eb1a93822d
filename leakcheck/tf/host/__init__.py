"""What TensorFlow keeps in the process's heap."""

from leakcheck.tf.host.causes import Cause, cause_of, cause_of_counter, counters
from leakcheck.tf.host.sizes import NativeCounter, graph_bytes, heap_sizes, native_types

__all__ = [
    "Cause",
    "NativeCounter",
    "cause_of",
    "cause_of_counter",
    "counters",
    "graph_bytes",
    "heap_sizes",
    "native_types",
]
