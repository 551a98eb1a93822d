"""The verdict on a check's survivors, put together from the claims on them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from leakcheck.engine.holders.findings import Describer
from leakcheck.engine.holders.groups import Attribution, Claim
from leakcheck.engine.holders.second_holders import second_holders
from leakcheck.engine.holders.tape_holders import recorded_on_tapes
from leakcheck.engine.tensors.holder_search import Tracer
from leakcheck.heap.chains import Chains
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.merge import combined
from leakcheck.reports.model import Finding


class Verdict(NamedTuple):
    findings: tuple[Finding, ...] = ()
    excused: tuple[Finding, ...] = ()
    judged: WeakObjects = WeakObjects()
    """The survivors behind both."""
    exempt: WeakObjects = WeakObjects()
    """The survivors that only exempt references hold."""
    members: Mapping[tuple[str, str, bool], WeakObjects] = {}
    """The survivors of each finding, by its kind, its fingerprint and whether it is ignored."""
    piling: frozenset[str] = frozenset()
    """The fingerprints of the holders that are collections, and not names that hold one value at a time."""


CLEAN = Verdict()


def describe(found: Attribution, tracer: Tracer, warmed: bool) -> tuple[Verdict, list[tuple[Chains, int]]]:
    """Return the verdict, and the root of each leak's chain."""
    objects = found.forest.objects
    describer = Describer(warmed=warmed)
    recorded = recorded_on_tapes(found, tracer.attribute) if found.counts_all else []
    found = found.without({node for entry in recorded for node in entry.targets})

    # Shared bytes go to the first claim that is weighed, so the leaks come first.
    claims = sorted(
        (c for c in found.claims if c.kind != "exempt"), key=lambda c: (c.ignored, c.kind != "leak")
    )
    findings = {claim: describer.finding(found, claim) for claim in claims}
    leaks = [claim for claim in claims if claim.kind == "leak" and claim.row is None and not claim.ignored]
    for claim, other in second_holders(found, leaks, found.query).items():
        findings[claim] = replace(findings[claim], notes=(*findings[claim].notes, f"Also held by {other}"))
    described = list(findings.items())
    described += [(e.claim, e.finding(objects, describer)) for e in recorded if e.claim.kind != "exempt"]

    groups = [(claim, claim.targets()) for claim in found.claims] + [(e.claim, e.targets) for e in recorded]
    members: dict[tuple[str, str, bool], WeakObjects] = {}
    kinds = {claim: finding.kind for claim, finding in described}
    for claim, nodes in groups:
        key = (kinds.get(claim, claim.kind), claim.fingerprint, claim.ignored)
        members.setdefault(key, WeakObjects()).update(objects[node] for node in nodes)
    verdict = Verdict(
        combined(finding for claim, finding in described if not claim.ignored),
        combined(finding for claim, finding in described if claim.ignored),
        WeakObjects(objects[node] for claim, nodes in groups if claim.kind != "exempt" for node in nodes),
        WeakObjects(objects[node] for claim, nodes in groups if claim.kind == "exempt" for node in nodes),
        members,
        frozenset(claim.fingerprint for claim in claims if _can_pile_up(found.chains, claim)),
    )
    held = [(found.chains, claim) for claim in claims] + [(e.attribution.chains, e.claim) for e in recorded]
    roots = [
        (chains, chains.roots[c.holder_node]) for chains, c in held if c.kind == "leak" and not c.ignored
    ]
    return verdict, list(dict.fromkeys(roots))


def _can_pile_up(chains: Chains, claim: Claim) -> bool:
    """A dict with one name in it is taken for a namespace."""
    objects, parents = chains.forest.objects, chains.forest.parents
    path = chains.path(next(iter(claim.subjects)))
    collections = (objects[parents[node]] for node in path if chains.edge(node).is_item)
    return chains.is_native(path[0]) or any(
        type(item) is not dict or len(item) > 1 or type(next(iter(item), None)) is not str
        for item in collections
    )
