"""Turns the device names that a user gave into the meters that can be read now."""

import weakref
from typing import Any, NamedTuple

from leakcheck.tf import private
from leakcheck.tf.memory import cpu_statistics, exact, names, runtime
from leakcheck.tf.memory.meter import CannotMeasure, Meter
from leakcheck.tf.memory.runtime import tf


class Selection(NamedTuple):
    """The devices that a check asked for: those that can be read, and why the others cannot."""

    meters: tuple[Meter, ...] = ()
    gaps: tuple[str, ...] = ()
    """Why each of the other devices cannot be measured, with the fix."""
    unknown: bool = False
    """Whether a device with no meter yet may already hold bytes. If not, its level is zero."""


TRACING = (
    "It was opened while a tf.function was being traced, when ops are only recorded and nothing runs. "
    "Put it around the call of the function."
)
_OR_THE_CPU = ', or measure the CPU with devices="CPU" (for growth, assert_no_device_growth)'


class _Devices:
    """The meters of one eager context and one reader. Opening a meter runs ops, so it is done once."""

    by_context: "weakref.WeakKeyDictionary[Any, dict[str, _Devices]]" = weakref.WeakKeyDictionary()
    lasting: dict[str, Meter] = {}
    """The latest meter of each device. An exact one outlives its context, as the allocator does."""

    def __init__(self) -> None:
        self._present = runtime.device_names()
        self._meters: dict[str, Meter] = {}
        self._gaps: dict[str, str] = {}
        self._selections: dict[tuple[str, ...], Selection] = {}

    @classmethod
    def now(cls) -> "_Devices":
        by_reader = cls.by_context.setdefault(runtime.eager_context(), {})
        return by_reader.get(reader := exact.choice()) or by_reader.setdefault(reader, cls())

    def select(self, devices: tuple[str, ...]) -> Selection:
        known = self._selections.get(devices)
        if known is None or not all(meter.is_proved for meter in known.meters):
            runtime.finish_pending_work(())  # a queued op may be the first to use a device
            wanted, missing = names.match(devices, self._present)
            meters = tuple(filter(None, map(self._open, wanted)))
            gaps = [no_such_device(name, self._present) for name in missing]
            known = self._selections[devices] = Selection(
                meters, (*gaps, *filter(None, map(self._gaps.get, wanted)))
            )
        return known

    def _open(self, name: str) -> Meter | None:
        if name not in self._meters:
            self._meters[name] = self.lasting[name] = Meter(name)
        if not (self._meters[name].is_proved or name in self._gaps):
            try:
                self._meters[name].prove()
            except CannotMeasure as reason:
                self._gaps[name] = str(reason)
        return None if name in self._gaps else self._meters[name]


def at_start(devices: tuple[str, ...]) -> Selection:
    """Return the meters for the first reading.

    Unless a v1 Session has already run, this does not start the runtime: the test may still configure devices.
    """
    exact.choice()
    if runtime.is_running() or (runtime.a_session_ran() and not runtime.was_reset()):
        return at_end(devices)
    cpu_statistics.prepare(devices)
    if not runtime.was_reset():
        return Selection()
    if names.wants_cpu(devices):
        _cpu_without_runtime()
    wanted, _ = names.match(devices, list(_Devices.lasting))
    meters = (_Devices.lasting[name] for name in wanted)
    return Selection(tuple(meter for meter in meters if meter.reader == "exact"), unknown=True)


def at_end(devices: tuple[str, ...]) -> Selection:
    """Return the meters for the final reading. If no op has run, nothing is allocated and there are none."""
    if not private.is_loaded():
        _, missing = names.match(devices, [names.CPU])
        reason = "The program never imported TensorFlow, so there is no {} to read. Import it in the test."
        return Selection(gaps=tuple(map(reason.format, missing)))
    if not runtime.is_running():
        present = runtime.device_names()
        wanted, missing = names.match(devices, present)
        gaps = tuple(no_such_device(name, present) for name in missing)
        if not wanted or not runtime.has_allocators():
            return Selection(gaps=gaps)
        if wanted == [names.CPU] and (meter := _cpu_without_runtime()):
            return Selection((meter,), gaps)
        if runtime.was_reset():
            return Selection(at_start(devices).meters, gaps)
        try:
            runtime.start()
        except runtime.errors() as error:
            return Selection(
                gaps=(f"Reading a Session's bytes needs the eager runtime, which failed: {error}",)
            )
    return _Devices.now().select(devices)


def unknown_level(device: str) -> str:
    return (
        f"The eager context had been reset, so the starting level of {device} is unknown. Reading it would "
        "have stopped the test from configuring devices. Configure devices, and run an op, before the check opens."
    )


def _cpu_without_runtime() -> Meter | None:
    meter = Meter(names.CPU)
    if meter.reader != "exact":
        return None
    _Devices.lasting[names.CPU] = meter
    return meter


def no_such_device(name: str, present: list[str], or_else: str = _OR_THE_CPU) -> str:
    seen = f"TensorFlow sees no {name}, only {', '.join(present)}."
    if names.kind_of(name) != "GPU" or any(names.kind_of(other) == "GPU" for other in present):
        return f"{seen} Name one of those in devices=."
    if tf().config.list_physical_devices("GPU"):
        fix = "Make one visible with tf.config.set_visible_devices"
    elif tf().test.is_built_with_gpu_support():
        fix = "Check the driver and CUDA_VISIBLE_DEVICES"
    else:
        fix = "Install tensorflow[and-cuda] on a machine with a GPU"
    return f"{seen} {fix}{or_else}."
