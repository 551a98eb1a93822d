"""When the native reader may be used, and the way to it."""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

from leakcheck.tf.memory import runtime
from leakcheck.tf.memory.names import CPU
from leakcheck.tf.memory.runtime import tf
from leakcheck.tf.private import need
from leakcheck.unpatched import setting, system

if TYPE_CHECKING:
    from leakcheck.tf._device import Allocator, TensorBuffers

    class _Extension(Protocol):
        """What the native reader offers."""

        TensorBuffers: type[TensorBuffers]

        def cpu_allocator(self) -> Allocator: ...
        def allocator_of(self, eager_context: object, device: str, /) -> Allocator: ...


SETTING = "LEAKCHECK_READER"
CHOICES = ("auto", "exact", "public")
TRIED_VERSIONS = ("2.16", "2.17", "2.18", "2.19", "2.20", "2.21", "2.22")
TRIED_PLATFORMS = ("linux x86_64",)

_describers: "weakref.WeakKeyDictionary[Any, TensorBuffers | None]" = weakref.WeakKeyDictionary()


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
    if choice() == "auto" and device != CPU and not runtime.is_plugged_in(device):
        raise _untried("CUDA or other built-in accelerators")
    with _native() as native:
        if device == CPU and not runtime.is_running():
            return native.cpu_allocator()
        return native.allocator_of(runtime.handle(), device)


def takes_a_pool(device: str) -> bool:
    """Whether the first allocation on `device` may reserve all its memory. Asking allocates nothing."""
    if not runtime.is_plugged_in(device):
        return device != CPU
    try:
        with _native() as native:
            native.allocator_of(runtime.handle(), device)  # it refuses all but the pooling allocator
    except SteppedAside:
        return False
    return True


def tensor_buffers() -> "TensorBuffers | None":
    """Return what describes tensors' allocations. It reads no allocator, so it serves the public reader too."""
    context = runtime.eager_context()
    if context not in _describers and runtime.is_running():
        _describers[context] = None
        with contextlib.suppress(SteppedAside), _native() as native:
            _describers[context] = native.TensorBuffers(runtime.handle(), need("eager_extension"))
    return _describers.get(context)


def distrust_tensor_buffers() -> None:
    _describers[runtime.eager_context()] = None


@contextlib.contextmanager
def _native() -> Iterator["_Extension"]:
    if choice() != "exact":
        here = sys.platform if sys.platform == "win32" else f"{sys.platform} {system.uname().machine}"
        if here not in TRIED_PLATFORMS:
            raise _untried(here)
        if ".".join(tf().__version__.split(".")[:2]) not in TRIED_VERSIONS or "dev" in tf().__version__:
            raise _untried(f"TensorFlow {tf().__version__}")
    try:
        from leakcheck.tf import _device
    except ImportError as error:
        raise SteppedAside(f"the native reader does not load ({error}); reinstall tf-leakcheck") from None
    try:
        yield _device
    except (_device.Doubt, TypeError) as doubt:  # TypeError: the handle is no longer a capsule
        raise SteppedAside(str(doubt).partition("\n")[0]) from None


def _untried(what: str) -> SteppedAside:
    return SteppedAside(f"the exact reader has not been tried on {what}; {SETTING}=exact opts in")
