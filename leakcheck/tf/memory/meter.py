"""Reads one device's allocator, once a probe tensor has shown that its counter moves."""

from typing import TYPE_CHECKING

from leakcheck.meters.reading import Change, Reading
from leakcheck.reports.model import Reader
from leakcheck.tf.memory import buffers, cpu_statistics, exact, runtime
from leakcheck.tf.memory.names import CPU, kind_of
from leakcheck.tf.memory.runtime import tf
from leakcheck.tf.tracked_types import clear_caches

if TYPE_CHECKING:
    from leakcheck.tf._device import Allocator

_PROBE_FLOATS = 27  # small, since oneDNN's allocator counts large tensors only, and no multiple of a chunk
_PROBE_BYTES = 4 * _PROBE_FLOATS
_SCRATCH_BYTES, _SCRATCH_CHUNK = 1028, 1280
_ATTEMPTS = 3  # another thread may allocate between two readings


class CannotMeasure(Exception):
    """The text gives the reason and the fix."""


class Meter:
    """Call `prove` before each measurement, once the runtime runs."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.why_public = ""
        self.rounds = True
        """Whether the public figure counts whole chunks."""
        self.has_peak = True
        self.is_proved = False
        self.names = {device}
        """What a `Buffer` in this allocator has as its `allocator`."""
        self.at_rest: tuple[int, int] | None = None
        """Its pulse when nothing was last about to be freed."""
        self._probed_peak = (-1, 0)
        self._latest: tuple[object, Reading] = (None, Reading(0))
        self._allocator: Allocator | None = None
        try:
            self._allocator = exact.allocator_of(device)
        except exact.SteppedAside as reason:
            self.why_public = str(reason)
        self._takes_a_pool = runtime.is_running() and exact.takes_a_pool(device)

    @property
    def reader(self) -> Reader:
        return "public" if self._allocator is None else "exact"

    @property
    def is_coarse(self) -> bool:
        """Whether readings count whole chunks."""
        return self._allocator is None and self.rounds

    def read(self) -> Reading:
        if self._allocator is not None:
            pulse = self.pulse()
            try:
                memory_map = self._allocator.memory_map()
            except RuntimeError as doubt:
                self._step_aside(str(doubt))
            else:
                reading = Reading(memory_map.in_chunks, memory_map)
                self._latest = (pulse if pulse == self.pulse() else None, reading)
                return reading
        return Reading(self._public("current"))

    def read_baseline(self) -> Reading:
        """A map costs as much as all that is alive. With no allocation and no free since, the last one stands."""
        is_unchanged = self._allocator is not None and self.pulse() == self._latest[0]
        return self._latest[1] if is_unchanged else self.read()

    def change_since(self, before: Reading | None, after: Reading) -> Change:
        """Leave out the scratch buffer that a CUDA device takes for Eigen with its first kernel, and keeps."""
        change = Change.between(before, after)
        if (before and before.in_use) or kind_of(self.device) != "GPU" or runtime.is_plugged_in(self.device):
            return change
        if not change.exact:
            change.nbytes = max(0, change.nbytes - (_SCRATCH_CHUNK if self.rounds else _SCRATCH_BYTES))
        elif scratch := next((entry for entry in change.made if entry[1] == _SCRATCH_BYTES), None):
            change.made.remove(scratch)
            change.nbytes -= _SCRATCH_BYTES
        return change

    def in_use(self) -> int:
        return self._public("current") if self._allocator is None else self._allocator.statistics().in_use

    def pulse(self) -> tuple[int, int]:
        """Return a value that changes when the allocator is used."""
        if self._allocator is None:
            return 0, self._public("current")
        statistics = self._allocator.statistics()
        return statistics.allocations, statistics.in_use

    def peak(self) -> int:
        """Return the highest level since the last reset, leaving out the probe tensor."""
        peak = self._public("peak") if self._allocator is None else self._allocator.statistics().peak
        with_probe, without_probe = self._probed_peak
        return max(without_probe, self.in_use()) if peak == with_probe else peak

    def reset_peak(self) -> None:
        self._probed_peak = (-1, 0)
        self._latest = (None, Reading(0))  # the count of allocations starts again
        if self._allocator is None or not self._allocator.reset_peak():
            try:
                tf().config.experimental.reset_memory_stats(self.device)
            except runtime.errors():
                self.has_peak = False

    def _public(self, figure: str) -> int:
        return int(tf().config.experimental.get_memory_info(self.device)[figure])

    def _step_aside(self, reason: str) -> None:
        self._allocator, self.why_public = None, reason

    def prove(self) -> None:
        """Raise CannotMeasure unless a probe tensor moves the counter, or the program has not used the device.

        On an unused GPU the probe would reserve all the memory, which another process may need.
        """
        try:
            peak = self._public("peak")
            if self._takes_a_pool and not (peak or self._public("current")):
                return
            trials = [self._trial() for _ in range(_ATTEMPTS)]
            self._probed_peak = (self._public("peak"), peak)
        except runtime.errors() as error:
            trials, failure = [], str(error).strip().partition("\n")[0][:200]
        else:
            failure = "its counter does not move when a tensor is made"
        if not any(moved >= _PROBE_BYTES for moved, _ in trials):
            if self.device == CPU:
                raise CannotMeasure(cpu_statistics.way_to_switch_on())
            raise CannotMeasure(
                f"{self.device} keeps no usable statistics: {failure}. "
                "Use TensorFlow's default allocator for it, or leave it out of devices=."
            )
        self.is_proved = True
        self.has_peak = self._probed_peak[0] >= _PROBE_BYTES
        self.rounds = not any(moved == _PROBE_BYTES for moved, _ in trials)
        if self._allocator is not None and not any(agreed for _, agreed in trials):
            self._step_aside("the exact reader disagrees with get_memory_info")

    def _trial(self) -> tuple[int, bool]:
        """Return how far a probe tensor moves the public figure, and whether the exact reader agrees."""
        with runtime.eagerly_on(self.device):
            shape, value = tf().constant([_PROBE_FLOATS]), tf().constant(1.0)
            runtime.finish_pending_work([self.device])
            before, level = self.read(), self._public("current")
            # A constant on the CPU may bypass the allocator. A plugin may have no kernel for Fill.
            if self.device == CPU:
                probe = tf().raw_ops.Fill(dims=shape, value=value)
            else:
                probe = tf().constant([1.0] * _PROBE_FLOATS)
            runtime.finish_pending_work([self.device])
            after, raised = self.read(), self._public("current")
        if raised - level >= _PROBE_BYTES:
            self.names.update(buffers.allocator_of_probe(probe, _PROBE_BYTES))
        del probe, shape, value
        clear_caches()
        listed = any(size == _PROBE_BYTES for _, size in Change.between(before, after).made)
        return raised - level, listed and after.in_use == raised
