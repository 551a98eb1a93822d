"""A callback that both Keras 3 and tf_keras accept."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any


def is_callback_member(name: str) -> bool:
    """Whether Keras asks its callbacks for this attribute."""
    return name in ("set_model", "set_params") or name.startswith(("on_", "_implements_"))


def make_callback(after_batch: Callable[[], None], after_fit: Callable[[], None]) -> Any:
    # Keras 3 can call tf_keras's callbacks, but tf_keras needs methods that those of Keras 3 lack.
    return _callback_class("tf_keras" if "tf_keras" in sys.modules else "keras")(after_batch, after_fit)


@functools.cache
def _callback_class(package: str) -> type:
    base: Any = importlib.import_module(package).callbacks.Callback

    class MonitorCallback(base):  # type: ignore[misc]
        """Reports the end of each batch and of `fit` to a `Monitor`."""

        def __init__(self, after_batch: Callable[[], None], after_fit: Callable[[], None]) -> None:
            super().__init__()
            self._after_batch = after_batch
            self._after_fit = after_fit

        def on_train_batch_end(self, batch: int, logs: object = None) -> None:
            self._after_batch()

        def on_train_end(self, logs: object = None) -> None:
            self._after_fit()

    return MonitorCallback
