"""The bytes in use on each device, as a sample reads them."""

from leakcheck.tf.memory import names, runtime, selection, settling
from leakcheck.tf.memory.meter import Meter

PROCESS = "process memory"


class MemoryTotals:
    """Reads nothing from devices until the program has started TensorFlow's runtime itself."""

    def __init__(self, devices: tuple[str, ...] | None) -> None:
        """With `devices` None, the GPUs are read if there are any."""
        self._asked = devices
        self._meters: tuple[Meter, ...] | None = None
        self.gaps: tuple[str, ...] = ()
        """Why each device that was asked for cannot be read."""

    def _open(self) -> tuple[Meter, ...]:
        is_final = self._meters is not None and all(meter.is_proved for meter in self._meters)
        if not is_final and (runtime.has_allocators() if self._asked else runtime.is_running()):
            devices = self._asked or tuple(names.match(["GPU"], runtime.device_names())[0])
            chosen = selection.at_end(devices) if devices else selection.Selection()
            self._meters, self.gaps = chosen.meters, chosen.gaps
        return self._meters or ()

    @property
    def readers(self) -> dict[str, str]:
        return {meter.device: meter.reader for meter in self._meters or ()}

    def read(self, *, settle: bool) -> dict[str, int]:
        """Return the bytes by name. `settle` first waits for queued work and empties small caches."""
        meters = self._open()
        if settle and meters:
            settling.drain(meters)
            settling.wait(meters, quiet=0.002, limit=0.1)
        return {meter.device: _requested(meter) if settle else meter.in_use() for meter in meters}


def _requested(meter: Meter) -> int:
    reading = meter.read()
    return reading.in_use if reading.map is None else reading.map.requested
