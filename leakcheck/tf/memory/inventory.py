"""The buffers of all eager tensors and variables at one moment. It refers to the objects weakly."""

import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from leakcheck.heap.collector import instances
from leakcheck.meters.reading import Buffer, BufferKey
from leakcheck.tf.memory import buffers
from leakcheck.tf.memory.meter import Meter
from leakcheck.tf.private import need


class Entry(NamedTuple):
    """One tensor or variable, with its buffers."""

    owner: weakref.ref[Any]
    buffers: tuple[Buffer, ...]
    handle: int = 0
    """For a variable, the id of its handle."""
    resource_device: str = ""
    """For a handle, the device of what it stands for."""
    is_resizable: bool = False


Inventory = dict[int, Entry]
"""By the id of the tensor or variable."""


class _Latest:
    """The last whole inventory. A check that follows another with nothing in between needs no census."""

    inventory: Inventory = {}
    levels: object = None
    state: object = None
    has_resizable = False


def owner_types() -> tuple[type, ...]:
    return need("EagerTensor"), need("Variable")


def entries_of(owners: Iterable[Any]) -> Inventory:
    return {id(owner): _entry(owner) for owner in owners}


def _entry(owner: Any) -> Entry:
    if type(owner) is need("EagerTensor"):
        return Entry(weakref.ref(owner), buffers.of_tensor(owner), 0, buffers.resource_device(owner))
    handle = buffers.handle_of(owner)
    is_resizable = handle is not None and buffers.has_open_shape(owner)
    return Entry(weakref.ref(owner), buffers.of_variable(owner), id(handle), "", is_resizable)


def take(meters: Sequence[Meter]) -> Inventory:
    """Return the whole inventory, which nobody may change."""
    if _Latest.state != _state(meters) or has_deaths(_Latest.inventory):
        remember(entries_of(instances(owner_types())), meters)
    return _Latest.inventory


def remember(inventory: Inventory, meters: Sequence[Meter]) -> None:
    if inventory is not _Latest.inventory:
        _Latest.has_resizable = any(entry.is_resizable for entry in inventory.values())
    _Latest.inventory, _Latest.state, _Latest.levels = inventory, _state(meters), _levels(meters)


def may_have_resizable(meters: Sequence[Meter]) -> bool:
    """Whether a variable of open shape may be alive. A new one would have moved a level."""
    return _Latest.has_resizable or _Latest.levels != _levels(meters)


def _levels(meters: Sequence[Meter]) -> object:
    return [(meter.device, meter.in_use()) for meter in meters]


def _state(meters: Sequence[Meter]) -> object:
    # Each new eager tensor takes a reference to its class.
    return sys.getrefcount(need("EagerTensor")), [(meter, meter.pulse()) for meter in meters]


def has_deaths(inventory: Inventory) -> bool:
    return any(entry.owner() is None for entry in inventory.values())


def updated(before: Inventory, new: Iterable[Any], *, rereads: bool) -> Inventory:
    """Return the inventory now. Unless it `rereads`, it takes older objects to hold what they held."""
    after = {}
    for key, entry in before.items():
        if (owner := entry.owner()) is not None:
            after[key] = _entry(owner) if rereads or entry.is_resizable else entry
    return after | entries_of(owner for owner in new if id(owner) not in after)


def common(before: Inventory, after: Inventory) -> Iterator[tuple[Entry, Entry]]:
    """Yield the earlier and the later entry of each object that is in both."""
    for key, entry in before.items():
        if (later := after.get(key)) is not None and later.owner is entry.owner:
            yield entry, later


def unkept(before: Inventory, after: Inventory) -> tuple[dict[BufferKey, Buffer], dict[BufferKey, Buffer]]:
    """Return the buffers of `before` and of `after`, without those that one object has held all along."""
    kept: set[BufferKey] = set()
    for entry, later in common(before, after):
        keys = {buffer.key for buffer in entry.buffers}
        kept |= keys if later is entry else keys & {buffer.key for buffer in later.buffers}
    lost, gained = (
        {b.key: b for entry in inventory.values() for b in entry.buffers if b.key not in kept}
        for inventory in (before, after)
    )
    return lost, gained


def shared(inventory: Inventory, candidates: dict[BufferKey, Buffer]) -> set[BufferKey]:
    """Return the candidates that have more references than the inventory's objects account for."""
    found, most = Counter[BufferKey](), Counter[BufferKey]()
    variables: set[int] = set()
    for entry in inventory.values() if candidates else ():
        for buffer in entry.buffers:
            if buffer.key in candidates and entry.handle not in variables:  # one variable can have many names
                found[buffer.key] += 1 if entry.handle else buffers.TENSOR_REFERENCES
                most[buffer.key] = max(most[buffer.key], buffer.references or sys.maxsize)
                variables.update(filter(None, [entry.handle]))
    return {key for key in found if most[key] > found[key]}


def resources(inventory: Inventory) -> list[Entry]:
    """Return the handles of all but variables."""
    of_variables = {entry.handle for entry in inventory.values()}
    return [entry for key, entry in inventory.items() if entry.resource_device and key not in of_variables]
