"""Whether the program uses TensorFlow, and whether it is busy with it. Any thread may ask, and no op runs."""

import functools
import importlib.util
import sys

from leakcheck.heap import safe_read
from leakcheck.tf import private


def is_imported() -> bool:
    """Whether `import tensorflow` has finished. Another thread may be in the middle of it."""
    spec = safe_read.attribute(sys.modules.get("tensorflow"), "__spec__")
    return private.is_loaded() and safe_read.attribute(spec, "_initializing") is not True


def _other_frameworks() -> list[str]:
    return [name for module, name in private.OTHER_FRAMEWORKS.items() if sys.modules.get(module) is not None]


def require_installed() -> None:
    """A program that uses another framework is let through, to be told that it was not measured."""
    if sys.modules.get("tensorflow") is None and not (
        sys.is_finalizing() or _other_frameworks() or _can_be_found()
    ):
        raise ImportError(
            "leakcheck needs TensorFlow, which is not installed. Run `pip install tensorflow` or "
            "`pip install tensorflow-cpu`, or install leakcheck with its [tensorflow] or [cpu] extra."
        )


@functools.cache
def _can_be_found() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def unseen_framework() -> str:
    """Return why finding nothing would mean nothing, or "" if the program computes with TensorFlow."""
    backend = getattr(sys.modules.get(private.KERAS_CONFIG), private.KERAS_BACKEND, "tensorflow")
    if backend != "tensorflow":
        name = private.OTHER_FRAMEWORKS.get(backend, backend)
        return (
            f"Keras runs on {name}, and leakcheck sees only TensorFlow's memory; set KERAS_BACKEND=tensorflow"
        )
    if not private.is_loaded() and (names := _other_frameworks()):
        return f"the program uses {' and '.join(names)}, and leakcheck sees only TensorFlow's memory"
    return ""


class Activity:
    """Tells a program that uses TensorFlow from one that waits, by the serial numbers that tensors get."""

    def __init__(self) -> None:
        self._last = 0

    def since_last_asked(self) -> bool:
        previous, self._last = self._last, private.need("uid")()
        return bool(self._last != previous + 1)
