"""Process-wide switches that one process can read, and another set, without starting the runtime.

Threads, JIT, soft placement and optimizer options are not here, since their getters list the devices. Nor is
control flow v2, whose getter makes the default graph and so starts a thread.
"""

import importlib
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from leakcheck.tf import private, state


class _Switch(NamedTuple):
    """One setting of a package, with the ways to read and set it."""

    package: str
    default: object
    read: Callable[[Any], object]
    write: Callable[[Any, Any], object]


def _toggle(name: str, read: Callable[[Any], object]) -> _Switch:
    def write(tf: Any, on: bool) -> None:
        getattr(tf.compat.v1, f"{'enable' if on else 'disable'}_{name}")()

    return _Switch("tensorflow", True, read, write)


def _is_eager_by_default(tf: Any) -> bool:
    with ThreadPoolExecutor(1) as elsewhere:  # a new thread is inside no graph's scope
        return bool(elsewhere.submit(tf.executing_eagerly).result())


# In the order in which to set them: the first moves the next two.
_SWITCHES = {
    "v2 behavior": _toggle("v2_behavior", lambda tf: tf.__internal__.tf2.enabled()),
    "eager execution": _toggle("eager_execution", _is_eager_by_default),
    "resource variables": _toggle("resource_variables", lambda tf: tf.compat.v1.resource_variables_enabled()),
    "run_functions_eagerly": _Switch(
        "tensorflow",
        False,
        lambda tf: tf.config.functions_run_eagerly(),
        lambda tf, on: tf.config.run_functions_eagerly(on),
    ),
    "TensorFloat-32": _Switch(
        "tensorflow",
        True,
        lambda tf: tf.config.experimental.tensor_float_32_execution_enabled(),
        lambda tf, on: tf.config.experimental.enable_tensor_float_32_execution(on),
    ),
    **{
        f"{package} floatx": _Switch(
            package,
            "float32",
            lambda keras: keras.backend.floatx(),
            lambda keras, name: keras.backend.set_floatx(name),
        )
        for package in ("keras", "tf_keras")
    },
    "keras dtype policy": _Switch(
        "keras",
        "float32",
        lambda _: state.current_state().dtype_policy,
        lambda keras, name: keras.mixed_precision.set_global_policy(name),
    ),
    "tf_keras dtype policy": _Switch(
        "tf_keras",
        "float32",
        lambda _: state.current_state().tf_keras_policy,
        lambda keras, name: keras.mixed_precision.set_global_policy(name),
    ),
}


def read_all() -> dict[str, object]:
    """Return the switches of the packages that are imported."""
    loaded = sys.modules if private.is_loaded() else {}
    return {name: s.read(loaded[s.package]) for name, s in _SWITCHES.items() if loaded.get(s.package)}


def adopt(values: dict[str, object]) -> None:
    """Set the switches that differ from `values`. A package is imported only if one of its does."""
    for name, value in values.items():
        switch = _SWITCHES[name]
        package = sys.modules.get(switch.package)
        if value != (switch.default if package is None else switch.read(package)):
            switch.write(importlib.import_module(switch.package), value)
