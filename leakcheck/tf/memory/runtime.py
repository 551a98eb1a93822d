"""The state of TensorFlow's runtime, read without starting it.

Once it has started, a test can no longer configure logical devices or memory growth.
"""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from leakcheck.meters import _hooks
from leakcheck.tf import private
from leakcheck.tf.memory.names import kind_of
from leakcheck.tf.private import need, read


def tf() -> Any:
    """Return TensorFlow, which the program must have imported."""
    return sys.modules["tensorflow"]


def errors() -> tuple[type[Exception], ...]:
    """Return what TensorFlow raises when a device cannot do as asked."""
    return ValueError, TypeError, RuntimeError, tf().errors.OpError


def eager_context() -> Any:
    return need("context")()


def handle() -> object:
    """Return the capsule of the running eager context."""
    return read(eager_context(), private.CONTEXT_HANDLE)


def is_running() -> bool:
    context = private.existing_context()
    return context is not None and bool(read(context, private.CONTEXT_STARTED))


def cached_kernels() -> int | None:
    """Return the size of the kernel cache, or None if it cannot be read."""
    return _hooks.cached_kernels(handle()) if is_running() else 0


def is_tracing() -> bool:
    """Whether ops now go into a function's graph instead of running."""
    if not private.is_loaded() or need("executing_eagerly")():
        return False
    return any(graph.building_function for graph in need("graph_stack").stack[-1:])


def a_session_ran() -> bool:
    """A v1 Session makes the devices and their allocators, and leaves the eager context unstarted."""
    return private.is_loaded() and bool(need("session_counter").get_cell().value())


def was_reset() -> bool:
    """TensorFlow's test helpers replace the eager context. Allocators, and what they hold, outlive it."""
    context = private.existing_context()
    return context is not None and bool(read(context, private.CONTEXT_ID) > 1)


def has_allocators() -> bool:
    return is_running() or a_session_ran() or was_reset()


def device_names() -> list[str]:
    """Return the logical devices, named like "GPU:0". Before the runtime starts, return those it would make."""
    if is_running():
        specs = (device.name.rpartition("device:")[2] for device in tf().config.list_logical_devices())
        return list(dict.fromkeys(specs))
    counts: dict[str, int] = {}
    for device in tf().config.get_visible_devices():
        parts = tf().config.get_logical_device_configuration(device)
        counts[device.device_type] = counts.get(device.device_type, 0) + (len(parts) if parts else 1)
    return [f"{kind}:{index}" for kind, count in counts.items() for index in range(count)]


def start() -> None:
    tf().config.list_logical_devices()


def is_plugged_in(device: str) -> bool:
    """Whether a PluggableDevice provides `device`, as opposed to TensorFlow itself."""
    return any(
        plugged.device_type == kind_of(device) for plugged in read(eager_context(), private.PLUGGABLE_DEVICES)
    )


@contextlib.contextmanager
def eagerly_on(device: str) -> Iterator[None]:
    """Run ops at once, also in graph mode, and add nothing to the caller's graph."""
    with need("eager_mode")(), eager_context().device(device):
        yield


def finish_pending_work(devices: Iterable[str]) -> None:
    """Wait for the streams of `devices`, and for ops that asynchronous execution has queued."""
    if not is_running():
        return
    # `async_wait()` would clear the error of a queued op, which is the test's to see. `wait()` leaves it.
    with contextlib.suppress(tf().errors.OpError):
        for device in devices:
            if kind_of(device) != "CPU" and not is_plugged_in(device):  # plugins have no kernel for this op
                with eagerly_on(device):
                    tf().raw_ops.SyncDevice()
    with contextlib.suppress(tf().errors.OpError):
        executor = eager_context().executor
        if executor.is_async():
            executor.wait()
