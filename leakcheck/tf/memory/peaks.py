"""Peaks above a starting level, for any number of open measurements.

An allocator has one peak counter, and each measurement must reset it. So before any reset, every open
measurement takes note of the peak so far. That includes a reset by the test itself.
"""

import contextlib
import threading
from collections.abc import Iterator

from leakcheck.reports.model import Reader
from leakcheck.tf import private
from leakcheck.tf.memory import calls, runtime, selection, settling
from leakcheck.tf.memory.meter import Meter

_lock = threading.RLock()
_open: list["PeakWatch"] = []


class PeakWatch:
    """One measurement of peaks, which starts when it is created.

    `peaks` and `growth` map device names to bytes. `update` and `stop` bring them up to date.
    """

    def __init__(self, devices: tuple[str, ...]) -> None:
        self.peaks: dict[str, int] = {}
        self.growth: dict[str, int] = {}
        self.readers: dict[str, Reader] = {}
        self.gaps: tuple[str, ...] = ()
        self._devices = devices
        self._floors: dict[str, int] = {}
        self._lost: dict[str, str] = {}
        self._unknown = False
        self._is_tracing = runtime.is_tracing()
        if self._is_tracing:
            return
        selected = selection.at_start(self._devices)
        settling.before_baseline(selected.meters)
        with _lock:
            for watch in _open:
                watch.update()
            self._unknown = selected.unknown
            for meter in selected.meters:
                meter.reset_peak()
                self._floors[meter.device] = meter.in_use()
            _open.append(self)
            calls.listen((private.RESET_PEAK,), self._around_reset)

    def update(self) -> None:
        if self._is_tracing:
            self.gaps = (selection.TRACING,)
            return
        with _lock:
            selected = selection.at_end(self._devices)
            runtime.finish_pending_work(meter.device for meter in selected.meters if meter.is_proved)
            for meter in selected.meters:
                self._note(meter)
            self.gaps = (*selected.gaps, *self._lost.values())
            if not any(self.growth.values()):
                settling.mark_at_rest(selected.meters)

    def stop(self) -> None:
        try:
            self.update()
        finally:
            self.cancel()

    def cancel(self) -> None:
        with _lock:
            if self in _open:
                _open.remove(self)
            calls.stop_listening(self._around_reset)

    @contextlib.contextmanager
    def _around_reset(self) -> Iterator[None]:
        with _lock:
            self.update()
            yield

    def _note(self, meter: Meter) -> None:
        device = meter.device
        level, peak = meter.in_use(), meter.peak()
        if not meter.has_peak:
            self._lost[device] = (
                f"The allocator of {device} keeps no peak that can be reset. "
                "Use TensorFlow's default allocator for it, or leave it out of devices=."
            )
        elif self._unknown and device not in self._floors:
            self._lost[device] = selection.unknown_level(device)
        if device not in self._lost:
            floor = self._floors.get(device, 0)
            self.peaks[device] = max(self.peaks.get(device, 0), peak - floor)
            self.growth[device] = level - floor
            self.readers[device] = meter.reader
