"""What TensorFlow keeps in the process's heap."""

from leakcheck.tf.host.causes import POOL, PYTHON_OBJECTS, Cause, cause_of, cause_of_counter, counters
from leakcheck.tf.host.datasets import DataBuffers, data_buffers
from leakcheck.tf.host.pool import pool_in_use
from leakcheck.tf.host.sizes import NativeBytes, NativeCounter, heap_sizes, native_types, own_bytes
