"""The traces of a tf.function."""

from typing import Any

from leakcheck.heap import plain
from leakcheck.tf import private

LIBRARIES = ("tensorflow", "keras", "tf_keras", "tensorflow_probability")


def traces(function: Any) -> list[Any]:
    return list(private.read(function, private.FUNCTION_CACHE).values())


def is_library_function(function: Any) -> bool:
    """Whether a library defined it, so that the user can give it no signature."""
    module = plain.attribute(function, "__module__")
    return type(module) is str and module.partition(".")[0] in LIBRARIES
