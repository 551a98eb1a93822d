"""How much each allocator has grown since a starting point."""

from leakcheck.tf.memory import resizable, runtime, selection, settling
from leakcheck.tf.memory.meter import Meter
from leakcheck.tf.memory.names import kind_of
from leakcheck.tf.memory.reading import Change, Reading

_SCRATCH_BYTES, _SCRATCH_CHUNK = 1028, 1280


def _since_start_up(meter: Meter) -> Change:
    """A CUDA device takes a scratch buffer for Eigen with its first kernel, and keeps it. That is no leak."""
    change = Change.between(None, meter.read())
    if kind_of(meter.device) != "GPU" or runtime.is_plugged_in(meter.device):
        return change
    if not change.exact:
        change.nbytes = max(0, change.nbytes - (_SCRATCH_CHUNK if meter.rounds else _SCRATCH_BYTES))
    elif scratch := next((entry for entry in change.made if entry[1] == _SCRATCH_BYTES), None):
        change.made.remove(scratch)
        change.nbytes -= _SCRATCH_BYTES
    return change


class Tally:
    """Settles and takes its baseline when it is made. Call `select` before the first `changes`."""

    def __init__(self, devices: tuple[str, ...]) -> None:
        self.meters: tuple[Meter, ...] = ()
        self.gaps: tuple[str, ...] = ()
        self._devices = devices
        self._carried: dict[str, Change] = {}
        self._lost: dict[str, str] = {}
        self._is_tracing = runtime.is_tracing()
        self._take_baseline()

    def _take_baseline(self) -> None:
        meters, _, self._unknown = (
            selection.Selection() if self._is_tracing else selection.at_start(self._devices)
        )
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
        if self._is_tracing:
            self.gaps = (selection.TRACING,)
            return
        meters, gaps, _ = selection.at_end(self._devices)
        for meter in meters:
            if self._unknown and meter.device not in self._baseline:
                self._lost[meter.device] = selection.unknown_level(meter.device)
        self.meters = tuple(meter for meter in meters if meter.device not in self._lost)
        self.gaps = (*gaps, *self._lost.values())

    def start_level(self, device: str) -> int:
        return self._baseline[device].in_use if device in self._baseline else 0

    def changes(self) -> dict[str, Change]:
        changes = {
            meter.device: Change.between(self._baseline[meter.device], meter.read())
            if meter.device in self._baseline
            else _since_start_up(meter)
            for meter in self.meters
        }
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
