"""Gives findings their true size: the bytes that letting go of the holder would give back."""

from collections.abc import Sequence
from typing import Any

from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.sizes import Freed, freed_by
from leakcheck.reports.model import WORTH_SHOWING
from leakcheck.tf import hidden_members
from leakcheck.tf.host import NativeBytes, NativeCounter, native_types

_ESTIMATE = 0.1  # a size is an estimate once this much of it comes from a model
_LARGE_BRANCH = 2**16  # an array this large, beside a smaller tensor, gets a chain of its own


def sizes_of(
    found: Grouping, ends: dict[HolderGroup, int], ours: Sequence[Objects] = ()
) -> dict[HolderGroup, dict[str, Any]]:
    """Return the fields of each group's finding that tell its size and the container that grew.

    `ends` has the node whose chain is shown. Bytes that several groups keep together go to the first.
    """
    objects, counter = found.forest.objects, NativeCounter()
    entries = {group: _entries(found, group) for group in ends}
    points = {group: _let_go(found, group, entries[group]) for group in ends}
    released = [Objects([objects[node] for node in (*points[group], *group.targets())]) for group in ends]
    weighed = freed_by(released, [objects, *ours], hidden_members(), native_types())
    fields = {}
    for (group, end), freed in zip(ends.items(), weighed, strict=True):
        native = counter.weigh(freed.natives)
        container = next(
            (parent for parent in reversed(found.chains.path(end)) if parent in entries[group]), -1
        )
        fields[group] = size_fields(freed.nbytes, native) | found.chains.mark(end, container)
        if freed.heaviest_bytes >= max(_LARGE_BRANCH, native.nbytes / max(len(group.chain_ends), 1)):
            fields[group]["branches"] = _branch(found, freed, [*points[group], *group.targets()])
    return fields


def size_fields(in_python: int, native: NativeBytes) -> dict[str, Any]:
    """Return `retained` and `is_estimate` for so many bytes."""
    nbytes = in_python + native.nbytes
    return {
        "retained": None if native.has_unknown and nbytes < WORTH_SHOWING else nbytes,
        "is_estimate": native.has_unknown or native.estimated > _ESTIMATE * nbytes,
    }


def _entries(found: Grouping, group: HolderGroup) -> dict[int, list[int]]:
    """Return the first new node on the way to each target, by the older collection that has it, or else by -1."""
    parents, is_new, chains = found.forest.parents, found.forest.is_new, found.chains
    holder, seen = group.holder_node, set()
    entries: dict[int, list[int]] = {}
    if not any(is_new[node] for node in group.targets()):  # no watermark told their age
        is_collection = holder not in group.chain_ends and group.row is None
        return {holder if is_collection else -1: list(group.chain_ends)}
    for node in group.targets():
        while node not in seen:
            seen.add(node)
            if node == holder or (parent := parents[node]) < 0 or not is_new[parent]:
                is_item = node != holder and parents[node] >= 0 and chains.edge(node).is_item
                entries.setdefault(parents[node] if is_item else -1, []).append(node)
                break
            node = parent
    return entries


def _let_go(found: Grouping, group: HolderGroup, entries: dict[int, list[int]]) -> list[int]:
    """A leak's container goes as a whole. A known or accepted holder stays, and only what it gained is counted."""
    nodes = [node for children in entries.values() for node in children]
    if not group.is_leak or group.row is not None:
        return nodes
    sealed = [group.holder_node] if found.chains.is_sealed(group.holder_node) else []
    return nodes + sealed + [container for container in entries if container >= 0]


def _branch(found: Grouping, freed: Freed, points: list[int]) -> tuple[Any, ...]:
    start = next(node for node in points if found.forest.objects[node] is freed.heaviest[0])
    return (found.chains.continued(start, freed.heaviest),) if len(freed.heaviest) > 1 else ()
