"""TensorFlow's default CPU allocator keeps no count of its bytes. One setting swaps in one that does."""

from collections.abc import Iterable

from leakcheck.tf.memory import runtime
from leakcheck.tf.memory.names import wants_cpu
from leakcheck.unpatched import ENVIRONMENT, setting

SETTING = "TF_CPU_ALLOCATOR_USE_BFC"


def prepare(devices: Iterable[str] | None) -> None:
    """Switch on CPU statistics if `devices` includes the CPU and TensorFlow has yet to run an op.

    This neither imports nor starts TensorFlow. A value that the user has set stays.
    """
    if devices and setting(SETTING) is None and wants_cpu(devices) and not runtime.has_allocators():
        ENVIRONMENT[SETTING] = "true"


def way_to_switch_on() -> str:
    """Return why the CPU's counter does not move, with the fix."""
    value = setting(SETTING)
    if value is not None and value.lower() not in ("true", "1"):
        return f"CPU statistics are off because {SETTING} is {value!r}. Set {SETTING}=true."
    return (
        "TensorFlow ran its first op before CPU statistics were switched on. "
        f"Set {SETTING}=true in the environment, or at the top of conftest.py."
    )
