"""Process-wide settings that a test can leave changed for the tests after it."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.collector import instances
from leakcheck.reports.model import Chain, Finding, Link, fingerprint_of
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


def current_state() -> State:
    """Every check calls it twice, so it makes as few calls as it can."""
    if not private.is_loaded():
        return _DEFAULT
    context = need("context_safe")()
    keras, tf_keras = sys.modules.get(private.KERAS_STATE), sys.modules.get(private.TF_KERAS_POLICY)
    policy = keras and getattr(getattr(keras, private.KERAS_TRACKER, None), "dtype_policy", None)
    tf_keras_policy = tf_keras and getattr(tf_keras, private.TF_KERAS_GLOBAL_POLICY, None)
    fields = (
        "" if context is None else context.device_name,
        graphs.strategy_depth(),
        len(need("session_stack").stack),
        "float32" if policy is None else str(policy.name),
        "float32" if tf_keras_policy is None else str(tf_keras_policy.name),
        bool(need("functions_run_eagerly")()),
        tapes.is_any_open(),
    )
    return _DEFAULT if fields == _DEFAULT else State._make(fields)


class StateWatch:
    """Notes the settings when it is made, and says which of them were left changed."""

    __slots__ = ("_device", "_start")

    def __init__(self) -> None:
        self._start, self._device = current_state(), _device_scope()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Take what is changed inside for how things were at the start."""
        before, device = current_state(), _device_scope()
        try:
            yield
        finally:
            self._start = _rebased(self._start, before, current_state())
            if _device_scope() is not device:
                self._device = _device_scope()

    def findings(self) -> list[Finding]:
        """Return each change once, and put the device back."""
        if (after := current_state()) == self._start:
            return []
        before, self._start = self._start, after._replace(device=self._start.device)
        if after.device != before.device:
            _restore_device(self._device)
        return _findings(before, after)


class FixtureState:
    """Adds up the changes of a fixture's set-up and teardown, without those of the tests in between."""

    def __init__(self) -> None:
        self._first = self._last = current_state()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        before = current_state()
        try:
            yield
        finally:
            self._last = _rebased(self._last, before, current_state())

    def findings(self) -> list[Finding]:
        return _findings(self._first, self._last._replace(device=self._first.device))


def _findings(before: State, after: State) -> list[Finding]:
    return [
        Finding("state", name, fingerprint_of(name), Chain((Link(name, ""),)), hint=f"{happened} {way_out}")
        for name, happened, way_out in _changes(before, after)
    ]


def _rebased(start: State, before: State, after: State) -> State:
    """Return `start` as if the change from `before` to `after` had come first."""
    return State._make(
        new if new != old else kept for kept, old, new in zip(start, before, after, strict=True)
    )


def _changes(before: State, after: State) -> Iterator[tuple[str, str, str]]:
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


def _device_scope() -> Any:
    """Return what `_restore_device` needs to come back to the present device."""
    context = private.existing_context()
    return None if context is None else context.device_spec


def _restore_device(spec: Any) -> None:
    """Leave the device scopes that the test did not."""
    context = need("context")()
    spec = spec or sys.modules["tensorflow"].DeviceSpec()
    name, left = spec.to_string(), context.device_spec
    read(context, private.SET_DEVICE)(name, spec)
    # A clean-up may yet exit one, and TensorFlow would raise, since the device is no longer the one that the scope
    # set. So follow the entries, (name before, spec before, spec set), from the device that was left back to ours.
    entries = [
        safe_read.attribute(scope, private.SCOPE_ENTRIES) for scope in instances((need("DeviceScope"),))
    ]
    places = [(stack, index) for stack in entries if type(stack) is list for index in range(len(stack))]
    while left is not spec and (place := next((p for p in places if p[0][p[1]][2] is left), None)):
        stack, index = place
        left, stack[index] = stack[index][1], (name, spec, spec)
