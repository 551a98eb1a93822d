"""The most that an allocator will hand out."""

from leakcheck.tf import private
from leakcheck.tf.memory import exact, runtime
from leakcheck.tf.memory.names import CPU


def allocator_limit(device: str) -> int | None:
    """Return the limit of "CPU:0" or "GPU:0" in bytes, or None if the exact reader cannot tell.

    Asking about the CPU fixes its allocator's settings, though it starts no runtime. A GPU needs one running.
    """
    if not private.is_loaded() or (device != CPU and not runtime.is_running()):
        return None
    try:
        return exact.allocator_of(device).statistics().limit
    except exact.SteppedAside:
        return None
