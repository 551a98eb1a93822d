"""Clearing the Keras session after a test without losing what was set up before it."""

import copy
import inspect
import sys
from typing import Any

from leakcheck.heap.checker_refs import Own
from leakcheck.tf import private
from leakcheck.tf.private import GLOBAL_GRAPH, need, read


def _copy_tables(value: Any) -> Any:
    """Copy name counters and the like, but not the objects in them."""
    if hasattr(value, "items") and hasattr(value, "copy"):
        copied = value.copy()
        copied.update({key: _copy_tables(item) for key, item in value.items()})
        return copied
    return copy.copy(value) if type(value) in (list, set) else value


class KerasSession(Own):
    """Notes the session's state on creation. `clear` ends the session and puts that state back."""

    def __init__(self) -> None:
        state = sys.modules.get(private.KERAS_STATE)
        self._keras = {} if state is None else _copy_tables(vars(read(state, private.KERAS_TRACKER)))
        self._tf_keras_locals: dict[str, dict[str, Any]] = {}
        self._tf_keras_tables: dict[str, Any] = {}
        if (backend := sys.modules.get(private.TF_KERAS_BACKEND)) is not None:
            self._tf_keras_locals = {
                name: dict(vars(read(backend, name))) for name in private.TF_KERAS_LOCALS
            }
            self._tf_keras_tables = {
                name: _copy_tables(read(backend, name)) for name in private.TF_KERAS_TABLES
            }
        policies = sys.modules.get(private.TF_KERAS_POLICY)
        self._tf_keras_policy = getattr(policies, private.TF_KERAS_GLOBAL_POLICY, None)

    def clear(self) -> None:
        if not private.is_loaded():
            return
        # clear_session() refuses to run under an open graph, and drops the default one with its open scopes.
        stack = need("graph_stack")
        opened, default = stack.stack, read(stack, GLOBAL_GRAPH)
        stack.stack = []
        try:
            self._clear_keras()
            self._clear_tf_keras()
        finally:
            stack.stack = opened
            setattr(stack, GLOBAL_GRAPH, default)

    def _clear_keras(self) -> None:
        if (state := sys.modules.get(private.KERAS_STATE)) is None:
            return
        # Left to itself it runs a full collection, which costs more than most tests.
        can_skip_collection = "free_memory" in inspect.getfullargspec(state.clear_session).args
        state.clear_session(**({"free_memory": False} if can_skip_collection else {}))
        vars(read(state, private.KERAS_TRACKER)).update(self._keras)

    def _clear_tf_keras(self) -> None:
        if (backend := sys.modules.get(private.TF_KERAS_BACKEND)) is None:
            return
        holder = read(backend, private.TF_KERAS_SESSION)
        if holder.session is self._tf_keras_locals.get(private.TF_KERAS_SESSION, {}).get("session"):
            holder.session = None  # it is older than the test, so it must stay open
        backend.clear_session()
        for name, values in self._tf_keras_locals.items():
            vars(read(backend, name)).update(values)
        for name, table in self._tf_keras_tables.items():
            setattr(backend, name, table)
        if (policies := sys.modules.get(private.TF_KERAS_POLICY)) is not None:
            setattr(policies, private.TF_KERAS_GLOBAL_POLICY, self._tf_keras_policy)
