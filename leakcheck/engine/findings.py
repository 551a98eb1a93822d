"""Turns claims into findings, which are plain data."""

from collections import Counter
from dataclasses import replace

from leakcheck.engine.attribution import Attribution, Claim
from leakcheck.engine.hints import OLD_GRAPH, hint_for
from leakcheck.heap import plain
from leakcheck.heap.own import Objects, Own
from leakcheck.report import Finding, fingerprint_of
from leakcheck.tf import sites, weigh
from leakcheck.tf.known import KnownHolder
from leakcheck.tf.private import need

TRACED_FOR = "Traced for "
_MAX_SITES, _MAX_TRACES = 20, 4


class Describer(Own):
    """Makes the findings of one report, counting each byte once over all of them."""

    def __init__(self, *, warmed: bool = False) -> None:
        """After a warm-up, what is normally built once is a leak."""
        self._scale = weigh.Scale()
        self._warmed = warmed

    def weigh(
        self, kind: str, holder: str, objects: Objects, shown: set[int], row: KnownHolder | None = None
    ) -> Finding:
        """Return a finding with the amounts filled in."""
        weight = self._scale.weigh(objects, shown)
        made_at: list[tuple[str, int]] = []
        if sites.is_recording():
            made_at = Counter(filter(None, map(sites.site_of, weight.counted))).most_common(_MAX_SITES)
        return Finding(
            "leak" if kind == "first-use" and self._warmed and not (row and row.is_replaced) else kind,
            holder,
            fingerprint_of(holder),
            count=sum(count for _, count in weight.objects),
            nbytes=sum(nbytes for _, nbytes in weight.devices),
            objects=weight.objects,
            devices=weight.devices,
            sites=tuple(made_at),
        )

    def finding(self, attribution: Attribution, claim: Claim) -> Finding:
        objects, chains = attribution.forest.objects, attribution.chains
        members = Objects(objects[node] for node in claim.targets())
        finding = self.weigh(
            claim.kind, claim.holder, members, {id(objects[node]) for node in claim.subjects}, claim.row
        )
        end = largest_subject(attribution, claim)
        notes = []
        if (
            (excess := attribution.forest.excess[end]) > 0
            and attribution.counts_all
            and chains.roots[end] != end
        ):
            notes.append(f"Native code holds it too: {excess} reference{'s' * (excess > 1)} unaccounted for.")
        notes += [f"{TRACED_FOR}({arguments})" for arguments in dict.fromkeys(claim.traces[:_MAX_TRACES])]
        if claim.row is not None:
            hint = known_hint(claim, claim.row, finding.kind)
        elif plain.is_a(objects[end], need("Graph")) and end not in claim.subjects[end]:
            hint = OLD_GRAPH
        else:
            hint = hint_for(chains, end, {noun for noun, _ in finding.objects}, warmed=self._warmed)
        return replace(finding, chain=chains.chain(end), hint=hint, notes=tuple(notes))


def known_hint(claim: Claim, row: KnownHolder, kind: str) -> str:
    if kind == "first-use":
        return row.reason
    if kind == "leak" and claim.traces:
        times = f"{len(claim.traces)} times" if len(claim.traces) > 1 else "again after the warm-up"
        return f"It was traced {times}, and keeps every trace. {row.way_out}"
    return f"{row.reason}{' But this grew after the warm-up.' * (kind == 'leak')} {row.way_out}".strip()


def largest_subject(attribution: Attribution, claim: Claim) -> int:
    """Return the node whose chain is shown: the one with the most bytes."""
    objects = attribution.forest.objects

    def size(subject: int) -> int:
        return sum(weigh.size_of(objects[node])[1] for node in claim.subjects[subject])

    return next(iter(claim.subjects)) if len(claim.subjects) == 1 else max(claim.subjects, key=size)
