"""The verdict on a check's survivors, put together from their holders."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from leakcheck.engine.holders.findings import FindingBuilder
from leakcheck.engine.holders.groups import Grouping, HolderGroup
from leakcheck.engine.holders.second_holders import other_holders
from leakcheck.engine.holders.tape_holders import contents_of_tapes
from leakcheck.engine.tensors.holder_search import HolderSearch
from leakcheck.heap.chains import Chains
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.merge import combined
from leakcheck.reports.model import Finding, also_held_by


class TensorVerdict(NamedTuple):
    """The findings on a check's survivors, and the survivors behind them."""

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


CLEAN = TensorVerdict()


def verdict_on(
    found: Grouping, holder_search: HolderSearch, warmed: bool
) -> tuple[TensorVerdict, list[tuple[Chains, int]]]:
    """Return the verdict, and the root of each leak's chain."""
    objects = found.forest.objects
    builder = FindingBuilder(warmed=warmed)
    recorded = contents_of_tapes(found, holder_search.attribute_tapes) if found.counts_all else []
    found = found.without({node for entry in recorded for node in entry.targets})

    # Shared bytes go to the first group that is weighed, so the leaks come first.
    groups = sorted((c for c in found.groups if not c.is_exempt), key=lambda c: (c.ignored, c.kind != "leak"))
    findings = builder.findings(found, groups)
    search_again = partial(holder_search.search_like, found.forest)
    for group, others in other_holders(found, [g for g in groups if not g.ignored], search_again).items():
        notes = (*findings[group].notes, *map(also_held_by, others))
        findings[group] = replace(findings[group], notes=notes, other_holders=tuple(others))
    described = list(findings.items())
    described += [(e.group, e.finding(objects, builder)) for e in recorded if not e.group.is_exempt]

    holdings = [(group, group.targets()) for group in found.groups] + [(e.group, e.targets) for e in recorded]
    members: dict[tuple[str, str, bool], WeakObjects] = {}
    kinds = {group: finding.kind for group, finding in described}
    for group, nodes in holdings:
        key = (kinds.get(group, group.kind), group.fingerprint, group.ignored)
        members.setdefault(key, WeakObjects()).update(objects[node] for node in nodes)
    verdict = TensorVerdict(
        combined(finding for group, finding in described if not group.ignored),
        combined(finding for group, finding in described if group.ignored),
        WeakObjects(objects[node] for group, nodes in holdings if not group.is_exempt for node in nodes),
        WeakObjects(objects[node] for group, nodes in holdings if group.is_exempt for node in nodes),
        members,
        frozenset(group.fingerprint for group in groups if _can_pile_up(found.chains, group)),
    )
    held = [(found.chains, group) for group in groups] + [(e.grouping.chains, e.group) for e in recorded]
    roots = [(chains, chains.roots[c.holder_node]) for chains, c in held if c.is_leak]
    return verdict, list(dict.fromkeys(roots))


def _can_pile_up(chains: Chains, group: HolderGroup) -> bool:
    """A dict with one name in it is taken for a namespace."""
    objects, parents = chains.forest.objects, chains.forest.parents
    path = chains.path(next(iter(group.chain_ends)))
    collections = (objects[parents[node]] for node in path if chains.edge(node).is_item)
    return chains.is_native(path[0]) or any(
        type(item) is not dict or len(item) > 1 or type(next(iter(item), None)) is not str
        for item in collections
    )
