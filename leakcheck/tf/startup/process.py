"""What TensorFlow fixes once per process: whether it has done so yet, and how to choose before it does."""

import ctypes
import importlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leakcheck.heap.collector import UnmeasurableError
from leakcheck.sizes import format_size
from leakcheck.tf import private
from leakcheck.tf.memory import exact, runtime
from leakcheck.tf.memory.names import CPU

_MIB = 2**20
_GPU_FILE = re.compile(r"/dev/(nvidia|kfd|dxg)")
FRAMEWORK = "tensorflow"
_FRAMEWORKS = (FRAMEWORK, "keras", "tf_keras")

# Variables that are read while TensorFlow, Keras or what they load is imported, and never again.
_READ_AT_IMPORT = (
    "KERAS_",
    "MKL_",
    "OMP_",
    "OPENBLAS_",
    "PROTOCOL_BUFFERS_",
    "TF2_BEHAVIOR",
    "TF_CPP_",
    "TF_DISABLE_",
    "TF_ENABLE_",
    "TF_PLUGGABLE_",
    "TF_USE_",
)
_SET_BY_IMPORT = {("TF2_BEHAVIOR", "1"), ("TF_CPP_MIN_LOG_LEVEL", "1")}

#: The size of each logical GPU of a test that names none. TensorFlow cannot split a GPU without one.
DEFAULT_GPU_SHARE = 1024 * _MIB
_REACHED = 0.95  # an allocator that cannot get its pool tries again with 0.9 of it


class DeviceError(Exception):
    """The devices are not as the test asked."""


@dataclass(frozen=True)
class Devices:
    """What `configure` asked TensorFlow for."""

    kind: str
    count: int | None
    limit: int | None


def imported_frameworks() -> list[str]:
    if not hasattr(sys.modules.get("tensorflow"), "__version__"):
        return []
    return [name for name in _FRAMEWORKS if name in sys.modules]


def import_settings() -> dict[str, str]:
    """Return the variables that would come too late once TensorFlow is imported."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_READ_AT_IMPORT) and (name, value) not in _SET_BY_IMPORT
    }


def device_settings() -> dict[str, str]:
    """Return the variables that would come too late once the devices are listed."""
    return import_settings() | {name: value for name, value in os.environ.items() if name.startswith("CUDA_")}


def preload(frameworks: list[str], settings: dict[str, str]) -> None:
    """Import the frameworks under `settings`, and then put those variables back as they were."""
    before = import_settings()
    for name in before:
        del os.environ[name]
    os.environ.update(settings)
    try:
        for name in frameworks:
            importlib.import_module(name)
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)


def index_kernels() -> None:
    """Do once, before the forks, the half of a process's first op that only fills tables and starts nothing.

    XLA's table is filled once and for all, so this has to follow any import that loads custom ops.
    """
    if private.is_loaded():
        with suppress(OSError, AttributeError, ImportError):  # without it, each child fills its own
            library = ctypes.CDLL("libtensorflow_cc.so.2", mode=os.RTLD_NOLOAD)
            library[private.REGISTER_XLA_KERNELS]()
            importlib.import_module(private.KERNELS).get_registered_kernels_for_op("NoOp")


def runtime_started() -> bool:
    """Whether TensorFlow has made its devices and thread pools. This imports and starts nothing."""
    return runtime.has_allocators()


def started() -> str | None:
    """Return what this process has started that a fork would not survive, as a verb phrase, or None."""
    threads = _entries("task", lambda task: (task / "comm").read_text())
    files = _entries("fd", os.readlink)
    try:
        # Building a graph can start a pool, "tf_graph_runner", with no runtime. A fork lacks that too.
        if runtime_started() or any(name.startswith("tf_") for name in threads):
            return "started TensorFlow's runtime"
        if any(name.startswith("cuda") for name in threads) or any(map(_GPU_FILE.match, files)):
            return "started CUDA or another GPU driver"
        context = private.existing_context()
        if context is not None and private.read(context, private.PHYSICAL_DEVICES) is not None:
            return "listed the devices, and so started the driver of any GPU"
    except UnmeasurableError as error:
        return f"may have started TensorFlow's runtime ({error})"
    return None


def _entries(folder: str, read: Callable[[Path], str]) -> list[str]:
    found = []
    with suppress(OSError):
        for entry in Path("/proc/self", folder).iterdir():
            with suppress(OSError):  # it has gone since it was listed
                found.append(read(entry))
    return found


def configure(limit: int | None, count: int | None, kind: str | None) -> Devices:
    """Cap or split the first GPU, or the CPU. It must come before the first op. See also `prove`."""
    try:
        import tensorflow as tf
    except ImportError as error:
        raise DeviceError(f"memory_limit and logical_devices need TensorFlow: {error}") from None
    if runtime_started():
        raise DeviceError(
            "the devices cannot be configured: TensorFlow's runtime started before the test could"
        )
    gpus = tf.config.get_visible_devices("GPU")
    if kind == "GPU" and not gpus:
        raise DeviceError('device_type="GPU" was asked for, and TensorFlow sees no GPU')
    kind = kind or ("GPU" if gpus else "CPU")
    if limit is not None:
        limit -= limit % _MIB  # both limits count whole MiB, and a cap must not be rounded up
    part = tf.config.LogicalDeviceConfiguration
    try:
        if kind == "GPU":
            tf.config.set_visible_devices(gpus[0], "GPU")  # or a test could spill onto an uncapped one
            share = part(memory_limit=(limit or DEFAULT_GPU_SHARE) // _MIB)
            tf.config.set_logical_device_configuration(gpus[0], [share] * (count or 1))
        else:
            tf.config.set_visible_devices([], "GPU")  # or ops would be placed there, outside the cap
            if count is not None:
                cpu = tf.config.list_physical_devices("CPU")[0]
                tf.config.set_logical_device_configuration(cpu, [part()] * count)
            if limit is not None:
                os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"
                os.environ["TF_CPU_BFC_MEM_LIMIT_IN_MB"] = str(limit // _MIB)
    except (RuntimeError, ValueError) as error:
        raise DeviceError(f"TensorFlow refused to configure the {kind}: {error}") from None
    # The usual loop over set_memory_growth would now raise, though a capped or hidden GPU makes it pointless.
    setattr(runtime.eager_context(), private.SET_MEMORY_GROWTH, lambda device, enable: None)
    return Devices(kind, count, limit)


def prove(devices: Devices, probed: bool = False) -> None:
    """Start the runtime, and raise DeviceError unless the devices are as they were configured.

    `probed` says that a process just like this one has passed, which spares this one the slow kind of proof.
    """
    import tensorflow as tf

    try:
        found = len(tf.config.list_logical_devices(devices.kind))
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        raise DeviceError(f"TensorFlow could not make the {devices.kind} devices: {error}") from None
    if devices.count is not None and found != devices.count:
        raise DeviceError(
            f"logical_devices={devices.count} did not take effect: "
            f"TensorFlow made {found} {devices.kind} device(s)"
        )
    if devices.limit is None:
        return
    # Logical CPUs share one allocator, and the parts of a GPU are all made alike.
    device = f"{devices.kind}:0"
    if doubt := _doubt_cap(tf, device, devices.limit, probed):
        raise DeviceError(
            f"memory_limit of {format_size(devices.limit)} did not take effect on {device}: {doubt}. "
            "The test was not run."
        )


def _doubt_cap(tf: Any, device: str, limit: int, probed: bool) -> str | None:
    """Return the evidence against the cap, or None if it can be reached and cannot be passed."""
    stated = None
    with suppress(exact.SteppedAside):
        stated = exact.allocator_of(device).statistics().limit
    if stated not in (None, limit):
        return f"its allocator's limit is {format_size(stated or 0)}"
    if stated and device == CPU:
        return None
    try:
        free = limit - tf.config.experimental.get_memory_info(device)["current"]
        if not _fits(tf, device, nearly := int(free * _REACHED)):
            return f"not even {format_size(nearly)} fits there; another process may be using the device"
        tf.config.experimental.reset_memory_stats(device)
        # An allocator waits ten seconds for memory to come free before it refuses.
        return "it allocated more than that" if not (stated or probed) and _fits(tf, device, limit) else None
    except (DeviceError, ValueError, tf.errors.OpError) as error:
        return f"the attempt to fill it failed for another reason ({error})"


def _fits(tf: Any, device: str, nbytes: int) -> bool:
    """Whether the device can allocate a little more than `nbytes`."""
    try:
        with runtime.eagerly_on(device):
            probe = tf.identity(tf.raw_ops.Empty(shape=[nbytes // 1024 + 1, 256], dtype=tf.float32))
    except tf.errors.OpError as error:
        # A copy to a full device fails with InternalError and these words.
        if isinstance(error, tf.errors.ResourceExhaustedError) or "Dst tensor is not init" in error.message:
            return False
        raise
    if not probe.backing_device.endswith(device):
        raise DeviceError("nothing could be placed there")
    return True
