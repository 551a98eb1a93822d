"""The bytes that this process has in use, read without leakcheck. It needs glibc."""

import ctypes
import gc
import os
import re
import sys
import tempfile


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
    small_objects = _in_python_allocator()
    _mallinfo2.restype = _Totals
    totals = _mallinfo2()
    return totals.in_use + totals.mapped + small_objects


def _in_python_allocator():
    """Python gives this figure only by printing it to the standard error."""
    with tempfile.TemporaryFile() as printed:
        stderr = os.dup(2)
        os.dup2(printed.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(stderr, 2)
        os.close(stderr)
        printed.seek(0)
        figures = re.findall(rb"bytes in allocated blocks *= *([\d,]+)", printed.read())
    return sum(int(figure.replace(b",", b"")) for figure in figures)
