"""When the native reader may be used, and the way to it."""

import sys
from typing import TYPE_CHECKING

from leakcheck.tf.memory import runtime
from leakcheck.tf.memory.names import CPU
from leakcheck.tf.memory.runtime import tf
from leakcheck.unpatched import setting, system

if TYPE_CHECKING:
    from leakcheck.tf._device import Allocator

SETTING = "LEAKCHECK_READER"
CHOICES = ("auto", "exact", "public")
TRIED_VERSIONS = ("2.16", "2.17", "2.18", "2.19", "2.20", "2.21", "2.22")
TRIED_PLATFORMS = ("linux x86_64",)


class SteppedAside(Exception):
    """The public figure has to do. The text says why."""


def choice() -> str:
    value = setting(SETTING) or "auto"
    if value.lower() not in CHOICES:
        raise ValueError(f"{SETTING}={value[:80]!r} is not a reader: use one of {', '.join(CHOICES)}")
    return value.lower()


def allocator_of(device: str) -> "Allocator":
    """Return the native view of a device's allocator. Only the CPU's is there before the runtime runs."""
    if choice() == "public":
        raise SteppedAside(f"{SETTING}=public is set")
    if choice() == "auto" and (untried := _untried(device)):
        raise SteppedAside(f"the exact reader has not been tried on {untried}; {SETTING}=exact opts in")
    try:
        from leakcheck.tf import _device
    except ImportError as error:
        raise SteppedAside(f"the native reader does not load ({error}); reinstall tf-leakcheck") from None
    try:
        if device == CPU and not runtime.is_running():
            return _device.cpu_allocator()
        return _device.allocator_of(runtime.handle(), device)
    except (_device.Doubt, TypeError) as doubt:  # TypeError: the handle is no longer a capsule
        raise SteppedAside(str(doubt).partition("\n")[0]) from None


def _untried(device: str) -> str | None:
    here = sys.platform if sys.platform == "win32" else f"{sys.platform} {system.uname().machine}"
    if here not in TRIED_PLATFORMS:
        return here
    if ".".join(tf().__version__.split(".")[:2]) not in TRIED_VERSIONS or "dev" in tf().__version__:
        return f"TensorFlow {tf().__version__}"
    if device != CPU and not runtime.is_plugged_in(device):
        return "CUDA or other built-in accelerators"
    return None
