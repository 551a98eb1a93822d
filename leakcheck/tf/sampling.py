"""What a sampler asks of TensorFlow. Any thread may ask, and no op runs."""

import sys
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.tf import private
from leakcheck.tf.private import need


def is_imported() -> bool:
    """Whether `import tensorflow` has finished. Another thread may be in the middle of it."""
    spec = safe_read.attribute(sys.modules.get("tensorflow"), "__spec__")
    return private.is_loaded() and safe_read.attribute(spec, "_initializing") is not True


def is_tracing() -> bool:
    """Whether this thread is tracing a `tf.function`."""
    return is_imported() and not need("executing_eagerly")() and sys.modules["tensorflow"].inside_function()


def sampled_types() -> tuple[type, ...]:
    """Symbolic tensors are left out: there are thousands, and `op_count` stands for them."""
    return need("EagerTensor"), need("Variable"), need("Graph")


def op_count(item: Any) -> int:
    """Return the ops in a graph that can grow for ever. A function's graph grows only while it is traced."""
    # A graph whose __init__ has not got this far has no native half, and reading it would crash.
    if (
        not safe_read.is_a(item, need("Graph"))
        or safe_read.attribute(item, private.GRAPH_KEY) is safe_read.MISSING
    ):
        return 0
    return 0 if item.building_function else int(item.version)


class Activity:
    """Tells a program that uses TensorFlow from one that waits, by the serial numbers that tensors get."""

    def __init__(self) -> None:
        self._last = 0

    def since_last_asked(self) -> bool:
        previous, self._last = self._last, need("uid")()
        return bool(self._last != previous + 1)
