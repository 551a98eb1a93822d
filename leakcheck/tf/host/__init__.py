"""What TensorFlow keeps in the process's heap."""

from leakcheck.tf.host.sizes import (
    NativeBytes,
    NativeCounter,
    graph_bytes,
    heap_sizes,
    native_types,
    own_bytes,
)

__all__ = ["NativeBytes", "NativeCounter", "graph_bytes", "heap_sizes", "native_types", "own_bytes"]
