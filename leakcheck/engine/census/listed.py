"""A finding of a census beside the objects that it is about."""

import re
import sys
from dataclasses import dataclass
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.edges import edges_from
from leakcheck.reports.model import Chain, Finding
from leakcheck.unpatched import gc

_FIRST_NAME = re.compile(r"([\w.]+)\.(\w+)")


@dataclass
class Listed(Own):
    """One finding of a census, with its live objects."""

    finding: Finding
    objects: Objects


def end_of(finding: Finding) -> Objects:
    """Return the object at the end of a finding's chain, or the last one inside its holder that can be told."""
    chain = finding.chain
    if not (chain and (first := _FIRST_NAME.fullmatch(chain[0].edge))):
        return Objects()
    namespace = safe_read.attributes(sys.modules.get(first[1])) or {}
    if first[2] not in namespace:
        return Objects()
    path = Objects([namespace[first[2]]])
    for link in chain[1:]:
        if (child := _child(path, link.edge)) is safe_read.MISSING:
            break
        path.append(child)
    is_inside = len(path) == len(chain) or Chain(chain[: len(path)]).line.startswith(finding.holder)
    return Objects(path[-1:] if is_inside else ())


def _child(path: Objects, text: str) -> Any:
    children = Objects([*gc.get_referents(path[-1]), *(safe_read.attributes(path[-1]) or {}).values()])
    edges = edges_from(path[-1], None, None, set(map(id, children)))
    return next((child for child, edge in edges if edge.text == text), safe_read.MISSING)
