"""TensorFlow's CPU pool, in which tensors come and go without moving the heap's totals."""

from leakcheck.tf.memory import CPU, runtime


def pool_in_use() -> int:
    """Return the bytes of the tensors in it. There is a pool with oneDNN, and with CPU statistics."""
    if not runtime.is_running():
        return 0
    try:
        return int(type(context := runtime.eager_context()).get_memory_info(context, CPU)["current"])
    except ValueError:  # the plain allocator keeps no statistics
        return 0
