"""What TensorFlow keeps in the process's heap."""

from leakcheck.tf.host.sizes import NativeCounter, graph_bytes, heap_sizes, native_types

__all__ = ["NativeCounter", "graph_bytes", "heap_sizes", "native_types"]
