"""Lets a measurement act around the test's own calls of the eager context's methods."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from leakcheck.tf import private
from leakcheck.tf.memory import runtime

Listener = Callable[[], contextlib.AbstractContextManager[None]]
_listeners: dict[Listener, tuple[str, ...]] = {}


def listen(methods: tuple[str, ...], listener: Listener) -> None:
    """Run each call of `methods` inside `with listener():`, until `stop_listening`."""
    if private.is_loaded():
        _listeners[listener] = methods
        vars(runtime.eager_context()).update({name: partial(_call, name) for name in methods})


def stop_listening(listener: Listener) -> None:
    for name in _listeners.pop(listener, ()):
        if not any(name in methods for methods in _listeners.values()):
            vars(runtime.eager_context()).pop(name, None)


def _call(name: str, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    context = runtime.eager_context()
    with contextlib.ExitStack() as stack:
        for listener, methods in list(_listeners.items()):
            if name in methods:
                stack.enter_context(listener())
        return getattr(type(context), name)(context, *args, **kwargs)
