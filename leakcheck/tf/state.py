"""Process-wide settings that a test can leave changed for the tests after it."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.tf import graphs, private, tapes
from leakcheck.tf.private import need, read


class State(NamedTuple):
    """Plain data, with the defaults of a process that has not imported TensorFlow."""

    device: str = ""
    strategies: int = 0
    sessions: int = 0
    dtype_policy: str = "float32"
    tf_keras_policy: str = "float32"
    functions_run_eagerly: bool = False
    tape_is_open: bool = False


_DEFAULT = State()


def _policy_name(policy: Any) -> str:
    return "float32" if policy is None else str(policy.name)


def current_state() -> State:
    if not private.is_loaded():
        return _DEFAULT
    context = need("context_safe")()
    tracker = getattr(sys.modules.get(private.KERAS_STATE), private.KERAS_TRACKER, None)
    return State(
        "" if context is None else context.device_name,
        len(graphs.strategy_scopes()),
        len(need("session_stack").stack),
        _policy_name(getattr(tracker, "dtype_policy", None)),
        _policy_name(getattr(sys.modules.get(private.TF_KERAS_POLICY), private.TF_KERAS_GLOBAL_POLICY, None)),
        bool(need("functions_run_eagerly")()),
        tapes.is_any_open(),
    )


def rebased(start: State, before: State, after: State) -> State:
    """Return `start` as if the change from `before` to `after` had come first."""
    return State._make(
        new if new != old else kept for kept, old, new in zip(start, before, after, strict=True)
    )


def changes(before: State, after: State) -> Iterator[tuple[str, str, str]]:
    """Yield the name of each setting that was left changed, what happened, and the way out."""
    if after.device != before.device:
        device = after.device.rpartition("device:")[2] or "None"
        yield "tf.device", f"A scope for {device} was entered and never exited; it was put back.", _USE_WITH
    if after.strategies > before.strategies:
        yield "strategy.scope", "A strategy scope was entered and never exited.", _USE_WITH
    if after.tape_is_open and not before.tape_is_open:
        yield (
            "tf.GradientTape",
            "A tape was entered and never exited, so it records later tests too.",
            _USE_WITH,
        )
    if after.sessions > before.sessions:
        yield "tf.compat.v1.get_default_session", "A session was left as the default.", "Close the session."
    for name, old, new in (
        ("keras.config.dtype_policy", before.dtype_policy, after.dtype_policy),
        ("tf_keras.mixed_precision.global_policy", before.tf_keras_policy, after.tf_keras_policy),
        ("tf.config.run_functions_eagerly", before.functions_run_eagerly, after.functions_run_eagerly),
    ):
        if old != new and new not in ("float32", False):  # going back to the default harms no later test
            yield name, f"It was changed from {old} to {new}.", "Set it back in a clean-up or a fixture."


_USE_WITH = "Enter it with a `with` statement."


def device_scope() -> Any:
    """Return what `restore_device` needs to come back to the present device."""
    context = need("context_safe")() if private.is_loaded() else None
    return None if context is None else context.device_spec


def restore_device(spec: Any, live_scopes: Iterable[Any]) -> None:
    """Leave the device scopes that the test did not. `live_scopes` are all whose objects still exist."""
    context = need("context")()
    spec = spec or sys.modules["tensorflow"].DeviceSpec()
    name, left = spec.to_string(), context.device_spec
    read(context, private.SET_DEVICE)(name, spec)
    # A clean-up may yet exit one, and TensorFlow would raise, since the device is no longer the one that the scope
    # set. So follow the entries, (name before, spec before, spec set), from the device that was left back to ours.
    entries = [safe_read.attribute(scope, private.SCOPE_ENTRIES) for scope in live_scopes]
    places = [(stack, index) for stack in entries if type(stack) is list for index in range(len(stack))]
    while left is not spec and (place := next((p for p in places if p[0][p[1]][2] is left), None)):
        stack, index = place
        left, stack[index] = stack[index][1], (name, spec, spec)
