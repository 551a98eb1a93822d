"""Finds the holders of growth that is not in a new tensor: views, capsules, and older variables and tensors."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.engine.tensors.holder_search import HolderSearch
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level, Scope, search
from leakcheck.reports.model import Finding
from leakcheck.tf import describe, hints
from leakcheck.tf.memory import views


class Gain(NamedTuple):
    """What an older variable or tensor has gained on a device."""

    device: str
    nbytes: int
    held: int
    """The bytes of all its buffers."""


def view_holders(
    holder_search: HolderSearch, claim_bytes: Callable[[views.BorrowedBuffer, bool], int]
) -> Iterator[tuple[Finding, bool]]:
    """Yield each holder of views and capsules, and whether it is ignored. It searches the heap.

    `claim_bytes` is told whether a view is exempt, and returns the new bytes that it keeps.
    """
    query = holder_search.query()
    forest = search(Objects(), query, Scope.WHOLE, holder_search.mark, views.types())
    alive = (node for node in forest.targets if forest.levels[node] != Level.NEVER)
    forest.targets = [node for node in alive if views.borrowed_by(forest.objects[node])]
    if not forest.targets:  # grouping costs as much as there are arrays, views or not
        return
    grouping = holder_search.refine(forest, query)
    objects, targets = grouping.forest.objects, set(grouping.targets)
    for group in sorted(grouping.groups, key=lambda group: (group.is_exempt, group.ignored)):
        sorts, devices, largest = Counter[str](), Counter[str](), (0, -1, "")
        for end, nodes in group.chain_ends.items():
            # A view's bases are views too.
            outer = [node for node in nodes if targets.isdisjoint(grouping.chains.path(node)[:-1])]
            for borrowed in filter(None, (views.borrowed_by(objects[node]) for node in outer)):
                if nbytes := claim_bytes(borrowed, group.is_exempt):
                    sorts[borrowed.sort] += 1
                    devices[borrowed.device] += nbytes
                    largest = max(largest, (nbytes, end, borrowed.sort))
        if devices and not group.is_exempt:
            yield (
                _finding(grouping, group, largest[1], sorts, devices, hints.BY_SORT[largest[2]]),
                group.ignored,
            )


def older_holders(
    holder_search: HolderSearch, owners: Objects, gains: dict[int, Gain], noun: str
) -> Iterator[tuple[Finding, bool]]:
    """Yield each holder of older variables or tensors that grew, and whether it is ignored.

    `gains` maps the id of each object to its device and the bytes that it gained. No exemption applies to them.
    """
    if not owners:
        return
    grouping = holder_search.attribute(owners)
    objects = grouping.forest.objects
    for group in grouping.groups:
        sizes = [
            (*gains[id(objects[node])], end) for end, nodes in group.chain_ends.items() for node in nodes
        ]
        devices = Counter[str]()
        for device, nbytes, _, _ in sizes:
            devices[device] += nbytes
        end = max(sizes, key=lambda size: size[1])[3]
        group.kind, group.row = "leak", None
        finding = _finding(grouping, group, end, Counter({noun: len(sizes)}), devices, hints.BY_SORT[noun])
        yield replace(finding, retained=sum(size[2] for size in sizes)), group.ignored


def _describe(item: Any) -> str | None:
    return views.describe(item) or describe(item)


def _finding(
    grouping: Grouping, group: HolderGroup, end: int, sorts: Counter[str], devices: Counter[str], hint: str
) -> Finding:
    return Finding(
        "growth" if group.kind == "leak" else group.kind,
        group.holder,
        group.fingerprint,
        Chains(grouping.forest, grouping.query.names, _describe).chain(end),
        count=sorts.total(),
        nbytes=devices.total(),
        retained=devices.total(),
        objects=tuple(sorted(sorts.items())),
        devices=tuple(sorted(devices.items())),
        hint=hint if group.row is None else f"{group.row.reason} {group.row.way_out}".strip(),
    )
