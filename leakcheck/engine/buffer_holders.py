"""Finds the holders of bytes that no new tensor stands for: views, capsules and variables that grew."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from leakcheck.engine.attribution import Attribution, Claim
from leakcheck.engine.ledger import Ledger
from leakcheck.engine.tracer import Tracer
from leakcheck.heap.chains import Chains
from leakcheck.heap.own import Objects
from leakcheck.heap.search import Level, Scope, search
from leakcheck.report import Finding
from leakcheck.tf import weigh
from leakcheck.tf.memory import views
from leakcheck.tf.memory.footprints import Footprint
from leakcheck.tf.memory.resizable import Size

_HINTS = {
    "NumPy view": "A view keeps the whole buffer of its tensor. Keep a copy: tensor.numpy() or view.copy().",
    "DLPack capsule": "A capsule keeps its tensor until it is consumed or dropped. Pass it to from_dlpack.",
    "variable": "This variable grows in place. Bound its length, or assign it an empty value when done.",
}


class Held(NamedTuple):
    finding: Finding
    """Its kind is "growth", "library", "first-use" or "exempt"."""
    ignored: bool = False


def live_views(tracer: Tracer) -> Attribution:
    """Return the claims on every view and capsule that keeps a buffer, old or new. It searches the heap."""
    query = tracer.query()
    forest = search(Objects(), query, Scope.WHOLE, tracer.mark, views.types())
    alive = (node for node in forest.targets if forest.levels[node] != Level.NEVER)
    forest.targets = [node for node in alive if views.pin_of(forest.objects[node])]
    return tracer.refine(forest, query)


def view_holders(
    attribution: Attribution, ledgers: dict[str, Ledger], is_new: Callable[[views.Pin], bool]
) -> Iterator[Held]:
    """Claim the bytes that new views keep."""
    objects = attribution.forest.objects
    targets = set(attribution.targets)
    for claim in sorted(attribution.claims, key=lambda claim: (claim.kind == "exempt", claim.ignored)):
        sorts, devices, largest = Counter[str](), Counter[str](), (0, -1, "")
        for end, nodes in claim.subjects.items():
            # A view's bases are views too.
            outer = [node for node in nodes if targets.isdisjoint(attribution.chains.path(node)[:-1])]
            for pin in filter(None, (views.pin_of(objects[node]) for node in outer)):
                if pin.device in ledgers and (is_new(pin) or claim.kind == "exempt"):
                    nbytes = ledgers[pin.device].claim([Footprint(pin.device, pin.nbytes, pin.address)])
                    sorts[pin.sort] += 1
                    devices[pin.device] += nbytes
                    largest = max(largest, (nbytes, end, pin.sort))
        if largest[0]:
            yield _held(attribution, claim, largest[1], sorts, +devices, _HINTS[largest[2]])


def variable_holders(tracer: Tracer, grown: list[Size]) -> Iterator[Held]:
    """Name the variables in `grown`, whose sizes are their gains. None is exempt from growing."""
    variables = Objects(variable for size in grown if (variable := size.variable()) is not None)
    gains = {id(size.variable()): size for size in grown}
    attribution = tracer.attribute(variables)
    objects = attribution.forest.objects
    for claim in attribution.claims:
        sizes = [(gains[id(objects[node])], end) for end, nodes in claim.subjects.items() for node in nodes]
        devices = Counter[str]()
        for size, _ in sizes:
            devices[size.device] += size.nbytes
        end = max(sizes, key=lambda pair: pair[0].nbytes)[1]
        claim.kind, claim.row = "leak", None
        yield _held(attribution, claim, end, Counter(variable=len(sizes)), devices, _HINTS["variable"])


def _describe(item: Any) -> str | None:
    return views.describe(item) or weigh.describe(item)


def _held(
    attribution: Attribution, claim: Claim, end: int, sorts: Counter[str], devices: Counter[str], hint: str
) -> Held:
    finding = Finding(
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
    return Held(finding, claim.ignored)
