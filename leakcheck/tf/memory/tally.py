"""How much each allocator has grown since a starting point."""

from leakcheck.tf.memory import resizable, selection, settling
from leakcheck.tf.memory.meter import Meter
from leakcheck.tf.memory.reading import Change, Reading


class Tally:
    """Settles and takes its baseline when it is made. Call `select` before the first `changes`."""

    def __init__(self, devices: tuple[str, ...]) -> None:
        self.meters: tuple[Meter, ...] = ()
        self.gaps: tuple[str, ...] = ()
        self._devices = devices
        self._carried: dict[str, Change] = {}
        self._lost: dict[str, str] = {}
        self._take_baseline()

    def _take_baseline(self) -> None:
        meters, _, self._unknown = selection.at_start(self._devices)
        self._variables: dict[int, resizable.Size] = {}
        settling.before_baseline(meters)
        # The public figure misses a variable that grows within its chunk.
        if any(meter.is_coarse and meter.in_use() for meter in meters):
            self._variables = resizable.sizes(tuple((meter.device, meter.in_use()) for meter in meters))
            if self._variables:
                settling.before_baseline(meters)
        self._baseline: dict[str, Reading] = {meter.device: meter.read() for meter in meters}

    def select(self) -> None:
        """Find the meters, now that the test may have started the runtime."""
        meters, gaps, _ = selection.at_end(self._devices)
        for meter in meters:
            if self._unknown and meter.device not in self._baseline:
                self._lost[meter.device] = selection.unknown_level(meter.device)
        self.meters = tuple(meter for meter in meters if meter.device not in self._lost)
        self.gaps = (*gaps, *self._lost.values())

    def start_level(self, device: str) -> int:
        return self._baseline[device].in_use if device in self._baseline else 0

    def changes(self) -> dict[str, Change]:
        changes = {m.device: Change.between(self._baseline.get(m.device), m.read()) for m in self.meters}
        for device in self._carried.keys() & changes.keys():
            changes[device] = self._carried[device] + changes[device]
        return changes

    def resized(self) -> list[resizable.Size]:
        """Return by how much each variable has changed its size, if the public figure is in use."""
        if not self._variables:
            return []
        before = self._variables
        return [
            size._replace(nbytes=size.nbytes - before[key].nbytes)
            for key, size in resizable.again(before).items()
            if size.nbytes != before[key].nbytes
        ]

    def pause(self) -> None:
        self.select()
        settling.before_baseline(self.meters)
        self._carried = self.changes()
        self._baseline = {meter.device: meter.read() for meter in self.meters}

    def resume(self) -> None:
        """Count nothing since `pause`, except that what the test had made and has now gone is not kept."""
        paused_at = self._baseline
        self._take_baseline()
        for device in self._carried.keys() & self._baseline.keys():
            self._carried[device].forget(Change.between(paused_at[device], self._baseline[device]))
