"""The peak above the starting level: as a limit on a test, and as a measurement."""

import contextlib
import sys
from types import TracebackType
from typing import NoReturn

from leakcheck.engine.errors import warn
from leakcheck.engine.probe import Probe
from leakcheck.engine.tensors.survivors import Survivors
from leakcheck.reports.model import DeviceUsage, Finding, ReportData, Unmeasured, fingerprint_of
from leakcheck.reports.report import Report
from leakcheck.sizes import format_size
from leakcheck.tf import hints, require_installed
from leakcheck.tf.memory import parse_devices, prepare
from leakcheck.tf.memory.peaks import PeakWatch

_NO_DECORATOR = (
    "measure_memory is not a decorator, since there would be nowhere to read the figures. Write "
    "`with measure_memory() as memory:`, or set a limit with `@assert_peak_memory(limit)`."
)


def _report(subject: str, watch: PeakWatch, limit: int | None, tolerance: int = 0) -> ReportData:
    over = {
        device: peak for device, peak in watch.peaks.items() if limit is not None and peak > limit + tolerance
    }
    return ReportData(
        subject,
        tuple(_finding(device, peak, limit or 0) for device, peak in over.items()),
        unmeasured=tuple(Unmeasured(subject, reason) for reason in watch.gaps),
        devices=tuple(
            DeviceUsage(device, watch.readers[device], watch.growth[device], peak, limit)
            for device, peak in watch.peaks.items()
        ),
    )


def _finding(device: str, peak: int, limit: int) -> Finding:
    holder = f"<peak on {device}>"
    note = f"The peak was {peak:,} bytes above the starting level, and the limit is {limit:,}."
    return Finding(
        "peak",
        holder,
        fingerprint_of(holder),
        nbytes=peak,
        devices=((device, peak),),
        hint=hints.PEAK,
        notes=(note,),
    )


class PeakProbe(Probe):
    """Fails a run whose peak on any one device is above the limit."""

    _watch: PeakWatch | None = None

    def start(self, *, is_warm_up: bool) -> None:
        super().start(is_warm_up=is_warm_up)
        self._watch = None if is_warm_up else PeakWatch(self.options.devices or ())

    def finish(self, survivors: Survivors) -> ReportData | None:
        if self._watch is None:
            return None
        self._watch.stop()
        return _report("", self._watch, self.options.peak_limit, self.options.tolerance)

    def cancel(self) -> None:
        if self._watch is not None:
            self._watch.cancel()


class MemoryUsage:
    """The result of `measure_memory`. Inside the `with` block, it gives the figures up to that moment."""

    def __init__(self, devices: tuple[str, ...]) -> None:
        self._devices = devices
        self._watch: PeakWatch | None = None
        self._is_open = False
        self._place = ("", 0)

    def __call__(self, function: object) -> NoReturn:
        raise TypeError(_NO_DECORATOR)

    def __enter__(self) -> "MemoryUsage":
        if self._is_open:
            raise RuntimeError(
                "this measurement is already open: call measure_memory() again to nest another"
            )
        frame = sys._getframe(1)
        self._place = (frame.f_code.co_filename, frame.f_lineno)
        self._watch = PeakWatch(self._devices)
        self._is_open = True
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._watch is not None
        self._is_open = False
        if kind is None:
            self._watch.stop()
            warn(self.report, self._place)
        else:
            with contextlib.suppress(Exception):  # the block's own exception is the one to see
                self._watch.stop()

    @property
    def report(self) -> Report:
        """The figures of each measured device, and the reason for each device that could not be measured."""
        if self._watch is None:
            raise RuntimeError("nothing has been measured: write `with measure_memory() as memory:`")
        if self._is_open:
            self._watch.update()
        return Report.of(_report("the measured block", self._watch, None))

    @property
    def devices(self) -> dict[str, DeviceUsage]:
        """The `peak`, `growth` and `reader` of each device that was measured."""
        return {usage.device: usage for usage in self.report.devices}

    @property
    def peak(self) -> int:
        """The highest rise above the starting level on any one device, in bytes."""
        return max((usage.peak or 0 for usage in self._measured()), default=0)

    @property
    def growth(self) -> int:
        """The bytes at the end minus those at the start, summed over devices. Uncollected garbage counts."""
        return sum(usage.growth for usage in self._measured())

    def _measured(self) -> tuple[DeviceUsage, ...]:
        report = self.report
        if report.unmeasured and not report.devices:  # a zero would pass any assertion on it
            raise RuntimeError(f"no device could be measured. {report.unmeasured[0].reason}")
        return report.devices

    def __repr__(self) -> str:
        if self._watch is None:
            return "<MemoryUsage: not started>"
        figures = [f"peak {format_size(u.peak or 0)} on {name}" for name, u in self.devices.items()]
        return f"<MemoryUsage: {', '.join(figures) or ('not measured' if self._watch.gaps else 'no op ran')}>"


def measure_memory(devices: object = "all") -> MemoryUsage:
    """Measure the peak of a `with` block, above the level at which it starts.

        with measure_memory(devices="GPU:0") as memory:
            step()
        print(memory.peak)

    It works for eager code, `tf.function` and v1 Sessions. Measurements nest.
    """
    if callable(devices):
        raise TypeError(_NO_DECORATOR)
    names = parse_devices(devices)
    require_installed()
    prepare(names)
    return MemoryUsage(names)
