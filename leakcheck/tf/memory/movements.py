"""What has happened on each device since a starting point."""

import contextlib
from collections.abc import Iterator
from typing import Any

from leakcheck.heap.collector import instances
from leakcheck.meters.reading import Buffer, BufferKey, Change, Movement, Reading
from leakcheck.tf import private
from leakcheck.tf.memory import calls, exact, inventory, runtime, selection, settling
from leakcheck.tf.memory.first_calls import FirstCalls
from leakcheck.tf.memory.inventory import Entry, Inventory
from leakcheck.tf.memory.meter import Meter


class MovementWatch:
    """Use: `start`, run the test, `stop`, then `movements`. Another run goes on from the last of those.

    An inventory of older tensors takes a census. Unless it is `eager`, it takes one only when the new
    objects do not explain a change, and it then knows nothing of the older ones that have died.
    """

    def __init__(self, devices: tuple[str, ...], *, eager: bool) -> None:
        self.meters: tuple[Meter, ...]
        self.gaps: tuple[str, ...] = ()
        self.before: Inventory = {}
        self.after: Inventory = {}
        self.first_calls = FirstCalls()
        self._devices = devices
        self._readings: dict[str, Reading] | None = None
        self._carried: dict[str, Change] = {}
        self._dips: dict[str, int] = {}
        self._baseline: dict[str, Reading] = {}
        self._lost: dict[str, str] = {}
        self._is_tracing = runtime.is_tracing()
        self._take_baseline()
        self._start_levels: dict[str, int] = {name: level.in_use for name, level in self._baseline.items()}
        # The public figure misses a variable that grows within its chunk.
        if not eager and any(self._start_levels[meter.device] for meter in self.meters if meter.is_coarse):
            eager = inventory.may_have_resizable(self.meters)
        self._is_whole = eager and any(self._start_levels.values())
        if self._is_whole:
            self.before = inventory.take(self.meters)

    def _take_baseline(self) -> None:
        chosen = selection.Selection() if self._is_tracing else selection.at_start(self._devices)
        self.meters, self._unknown = chosen.meters, chosen.unknown
        settling.before_baseline(self.meters)
        self._baseline = {meter.device: meter.read_baseline() for meter in self.meters}

    def start(self) -> None:
        if self._readings is not None:
            self._baseline, self.before, self._carried, self._dips = self._readings, self.after, {}, {}
            self._start_levels = {device: reading.in_use for device, reading in self._baseline.items()}
        if any(self._start_levels.values()):
            calls.listen(private.CLEAR_KERNELS, self._noting_dips)
        if self._readings is None:  # a later run has had its first calls
            self.first_calls.start()

    @contextlib.contextmanager
    def _noting_dips(self) -> Iterator[None]:
        yield
        for meter in self.meters:
            if meter.device in self._baseline:
                dip = self._baseline[meter.device].in_use - meter.in_use()
                self._dips[meter.device] = max(self._dips.get(meter.device, 0), dip)

    def cancel(self) -> None:
        calls.stop_listening(self._noting_dips)
        self.first_calls.stop()

    def stop(self) -> None:
        """Find the meters, now that the test may have started the runtime."""
        self.cancel()
        if self._is_tracing:
            self.gaps = (selection.TRACING,)
            return
        meters, gaps, _ = selection.at_end(self._devices)
        for meter in meters:
            if self._unknown and meter.device not in self._baseline:
                self._lost[meter.device] = selection.unknown_level(meter.device)
        self.meters = tuple(meter for meter in meters if meter.device not in self._lost)
        self.gaps = (*gaps, *self._lost.values())

    def _changes(self) -> dict[str, Change]:
        self._readings, changes = {}, {}
        for meter in self.meters:
            reading = self._readings[meter.device] = meter.read()
            change = meter.change_since(self._baseline.get(meter.device), reading)
            changes[meter.device] = (
                self._carried[meter.device] + change if meter.device in self._carried else change
            )
        return changes

    def movements(self, new: list[Any], *, rereads: bool) -> dict[str, Movement]:
        """`new` are the tensors and variables made in this run. If it `rereads`, it looks at older ones again too."""
        if not self.meters:
            return {}
        if rereads and not self._is_whole:
            self._complete(new)
        is_still = not (
            new or rereads or any(e.is_resizable or e.owner() is None for e in self.before.values())
        )
        self.after = self.before if is_still else inventory.updated(self.before, new, rereads=rereads)
        changes = self._changes()
        movements = {
            meter.device: Movement(
                meter.device,
                changes[meter.device],
                rounds=meter.is_coarse,
                was_empty=not self._start_levels.get(meter.device),
                dip=self._dips.get(meter.device, 0),
            )
            for meter in self.meters
        }
        if not is_still:
            lost, gained = inventory.unkept(self.before, self.after)
            for meter in self.meters:
                self._fill_in(movements[meter.device], meter, lost, gained)
        return movements

    def _complete(self, new: list[Any]) -> None:
        """Add the older objects. What they hold on a device that was empty, such as a mirror, they have gained."""
        known = self.before.keys() | map(id, new)
        older = inventory.entries_of(
            item for item in instances(inventory.owner_types()) if id(item) not in known
        )
        empty = {name for m in self.meters if not self._start_levels.get(m.device) for name in m.names}
        self.before = self.before | {
            key: entry._replace(buffers=tuple(b for b in entry.buffers if b.allocator not in empty))
            for key, entry in older.items()
        }
        self._is_whole = True

    def _fill_in(
        self, movement: Movement, meter: Meter, lost: dict[BufferKey, Buffer], gained: dict[BufferKey, Buffer]
    ) -> None:
        movement.lost = {key: buffer for key, buffer in lost.items() if buffer.allocator in meter.names}
        movement.gained = {key: buffer for key, buffer in gained.items() if buffer.allocator in meter.names}
        movement.shared = inventory.shared(self.after, movement.gained)
        resources = [e for e in inventory.resources(self.before) if e.resource_device == meter.device]
        movement.lost_a_resource = any(entry.owner() is None for entry in resources)
        if movement.rounds and (resources or movement.dip or runtime.a_session_ran()):
            held = {
                b.key: b.chunk for e in self.before.values() for b in e.buffers if b.allocator in meter.names
            }
            movement.replaceable = max(0, self._start_levels.get(meter.device, 0) - sum(held.values()))
        if exact.tensor_buffers() is None:
            tensors = (entry for entry in self.after.values() if not entry.handle)
            elsewhere = (b for entry in tensors for b in entry.buffers if b.allocator not in meter.names)
            movement.unseen_mirrors = sum(2 * buffer.chunk for buffer in elsewhere)

    def keys_of(self, owners: list[Any]) -> set[BufferKey]:
        """Return the buffers that `owners` had at the last reading."""
        entries = (self.after.get(id(owner)) for owner in owners)
        return {buffer.key for entry in entries if entry for buffer in entry.buffers}

    def keys_of_others(self, owners: list[Any]) -> set[BufferKey]:
        """Return the buffers of the new and the changed objects besides `owners`."""
        skipped, found = set(map(id, owners)), set[BufferKey]()
        for key, entry in self.after.items():
            if entry is not (earlier := self.before.get(key)) and (key not in skipped or earlier is not None):
                found.update(buffer.key for buffer in entry.buffers)
        return found

    def changed(self) -> Iterator[tuple[Entry, Entry]]:
        """Yield the earlier and later entries of the older objects that have other buffers now."""
        for entry, later in inventory.common(self.before, self.after):
            if later is not entry and [b.key for b in entry.buffers] != [b.key for b in later.buffers]:
                yield entry, later

    def leave_for_the_next_check(self) -> None:
        if self._is_whole and self.meters:
            inventory.remember(self.after, self.meters)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Count nothing that happens inside, except that what the test had made and has now gone is not kept."""
        self.stop()
        settling.before_baseline(self.meters)
        self._carried, paused_at = self._changes(), self._readings or {}
        first, self._readings = inventory.take(self.meters) if self.meters else {}, None
        try:
            yield
        finally:
            self._take_baseline()
            last = inventory.take(self.meters) if self.meters else {}
            older = {buffer.key for entry in self.before.values() for buffer in entry.buffers}
            freed = [b for key, b in inventory.unkept(first, last)[0].items() if key not in older]
            self._take_for_older(first, last)
            for meter in self.meters:
                if meter.device in self._carried:
                    later = Change.between(paused_at[meter.device], self._baseline[meter.device])
                    own = sum(b.chunk for b in freed if b.allocator in meter.names and self._is_whole)
                    self._carried[meter.device].forget(later, own)
                self._start_levels[meter.device] = self._baseline[meter.device].in_use
            self.start()

    def _take_for_older(self, first: Inventory, last: Inventory) -> None:
        """Change `before` as if what happened between these two inventories had come before the test."""
        same = {id(later): entry for entry, later in inventory.common(first, last)}
        before = {
            key: e for key, e in self.before.items() if key not in first or first[key].owner() is not None
        }
        for key, entry in last.items():
            if id(entry) not in same or (key in before and same[id(entry)].buffers != entry.buffers):
                before[key] = entry
        self.before = before
