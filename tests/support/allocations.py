"""Small leaks and measurements for the tests of device memory."""

import ctypes
import gc
import itertools
import random

import pytest
import tensorflow as tf

from leakcheck import LeakError

_NAMES = itertools.count()
_WALLS = []


class Cycle:
    def __init__(self, value):
        self.value, self.me = value, self


def noise():
    """16 KiB that no cache holds."""
    return tf.random.normal([64, 64])


def strand(floats=1024, device="CPU:0"):
    """Leak bytes that no Python object holds."""
    value = tf.random.normal([floats])
    if device == "CPU:0":  # as an extension would that forgot to release a buffer
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value._numpy()))
        return
    with tf.device(device):
        handle = tf.raw_ops.VarHandleOp(
            dtype=tf.float32, shape=[floats], shared_name=f"stranded{next(_NAMES)}"
        )
        tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def fragment_the_heap(seed=0):
    """Leave holes of up to 2.4 MB in the CPU's allocator."""
    rng = random.Random(seed)
    _WALLS.extend([tf.zeros([rng.randrange(1000, 600_000)]) for _ in range(60)][::2])


def caught(checked):
    """Return the report with which a checked function fails."""
    with pytest.raises(LeakError) as raised:
        checked()
    return raised.value.report


def counted(decorator, body):
    """Return how often a check runs `body` before it passes."""
    runs = []
    decorator(lambda: runs.append(body() is None))()
    return len(runs)


def full_collections():
    return gc.get_stats()[2]["collections"]
