"""Finds the holders of bytes that no new tensor stands for: views, capsules, and older variables and tensors."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from leakcheck.engine.holders.groups import Attribution, Claim
from leakcheck.engine.tensors.holder_search import Tracer
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level, Scope, search
from leakcheck.reports.model import Finding
from leakcheck.tf import contents
from leakcheck.tf.memory import views

_HINTS = {
    "NumPy view": "A view keeps the whole buffer of its tensor. Keep a copy: tensor.numpy() or view.copy().",
    "DLPack capsule": "A capsule keeps its tensor until it is consumed or dropped. Pass it to from_dlpack.",
    "variable": "This variable grows in place. Bound its length, or assign it an empty value when done.",
    "tensor": "A tensor keeps a copy on each device that has used it. Hand the device a slice or tf.identity of it.",
}


def view_holders(
    tracer: Tracer, claim_bytes: Callable[[views.Pin, bool], int]
) -> Iterator[tuple[Finding, bool]]:
    """Yield each holder of views and capsules, and whether it is ignored. It searches the heap.

    `claim_bytes` is told whether a view is exempt, and returns the new bytes that it keeps.
    """
    query = tracer.query()
    forest = search(Objects(), query, Scope.WHOLE, tracer.mark, views.types())
    alive = (node for node in forest.targets if forest.levels[node] != Level.NEVER)
    forest.targets = [node for node in alive if views.pin_of(forest.objects[node])]
    attribution = tracer.refine(forest, query)
    objects, targets = attribution.forest.objects, set(attribution.targets)
    for claim in sorted(attribution.claims, key=lambda claim: (claim.kind == "exempt", claim.ignored)):
        sorts, devices, largest = Counter[str](), Counter[str](), (0, -1, "")
        for end, nodes in claim.subjects.items():
            # A view's bases are views too.
            outer = [node for node in nodes if targets.isdisjoint(attribution.chains.path(node)[:-1])]
            for pin in filter(None, (views.pin_of(objects[node]) for node in outer)):
                if nbytes := claim_bytes(pin, claim.kind == "exempt"):
                    sorts[pin.sort] += 1
                    devices[pin.device] += nbytes
                    largest = max(largest, (nbytes, end, pin.sort))
        if devices and claim.kind != "exempt":
            yield _finding(attribution, claim, largest[1], sorts, devices, _HINTS[largest[2]]), claim.ignored


def older_holders(
    tracer: Tracer, owners: Objects, gains: dict[int, tuple[str, int]], noun: str
) -> Iterator[tuple[Finding, bool]]:
    """Name older variables or tensors. `gains` has the device and bytes of each, by id. None is exempt from growing."""
    if not owners:
        return
    attribution = tracer.attribute(owners)
    objects = attribution.forest.objects
    for claim in attribution.claims:
        sizes = [(*gains[id(objects[node])], end) for end, nodes in claim.subjects.items() for node in nodes]
        devices = Counter[str]()
        for device, nbytes, _ in sizes:
            devices[device] += nbytes
        end = max(sizes, key=lambda size: size[1])[2]
        claim.kind, claim.row = "leak", None
        yield (
            _finding(attribution, claim, end, Counter({noun: len(sizes)}), devices, _HINTS[noun]),
            claim.ignored,
        )


def _describe(item: Any) -> str | None:
    return views.describe(item) or contents.describe(item)


def _finding(
    attribution: Attribution, claim: Claim, end: int, sorts: Counter[str], devices: Counter[str], hint: str
) -> Finding:
    return Finding(
        "growth" if claim.kind == "leak" else claim.kind,
        claim.holder,
        claim.fingerprint,
        Chains(attribution.forest, attribution.query.names, _describe).chain(end),
        count=sorts.total(),
        nbytes=devices.total(),
        objects=tuple(sorted(sorts.items())),
        devices=tuple(sorted(devices.items())),
        hint=hint if claim.row is None else f"{claim.row.reason} {claim.row.way_out}".strip(),
    )
