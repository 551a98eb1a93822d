"""The bytes that this process has in use, read without leakcheck. It needs glibc."""

import ctypes
import gc
import sys

_SMALL_OBJECT = 64  # about the mean size of a block of Python's own allocator


class _Totals(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t) for name in ["a", "b", "c", "d", "mapped", "e", "f", "in_use", "g", "h"]
    ]


_mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None)
IS_READABLE = _mallinfo2 is not None


def in_use_with_pool():
    """Count the tensors in TensorFlow's CPU pool too. It is first made so large that it never has to grow."""
    import tensorflow as tf

    try:
        tf.raw_ops.Empty(shape=[2**26], dtype=tf.float32)
        return in_use() + tf.config.experimental.get_memory_info("CPU:0")["current"]
    except ValueError:  # there is no pool
        return in_use()


def in_use():
    """Collect garbage first. Freeze the heap beforehand, and that is quick."""
    gc.collect()
    gc.collect()
    _mallinfo2.restype = _Totals
    totals = _mallinfo2()
    return totals.in_use + totals.mapped + _SMALL_OBJECT * sys.getallocatedblocks()
