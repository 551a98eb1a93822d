"""Settles the heap after a test and judges what is still alive, by the cheapest means that prove the verdict."""

import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from leakcheck.engine.attribution import Attribution, Claim
from leakcheck.engine.findings import Describer
from leakcheck.engine.recorded import recorded_on_tapes
from leakcheck.engine.second_holders import second_holders
from leakcheck.engine.tracer import Tracer
from leakcheck.heap import collector, plain
from leakcheck.heap.marks import Mark
from leakcheck.heap.own import Objects, Own
from leakcheck.heap.search import Forest, Level, Query, Scope, search
from leakcheck.heap.weakset import WeakObjects
from leakcheck.render.merge import combined
from leakcheck.report import Chain, Finding, Link
from leakcheck.tf import graphs, kinds

_MAX_COLLECTIONS = 3
_GRACE_SECONDS = 0.25


class Verdict(NamedTuple):
    findings: tuple[Finding, ...] = ()
    excused: tuple[Finding, ...] = ()
    judged: WeakObjects = WeakObjects()
    """The survivors behind both."""
    exempt: WeakObjects = WeakObjects()
    """The survivors that only exempt references hold."""


CLEAN = Verdict()


class Survey(Own):
    """The end of one check. Every step is done at most once, however many probes ask for it."""

    def __init__(self, mark: Mark, tracer: Tracer, imported: dict[str, WeakObjects], *, warmed: bool) -> None:
        self.mark = mark
        self.tracer = tracer
        self._imported = imported
        self._warmed = warmed
        self._only: WeakObjects | None = None
        self._collected = False
        self._full_collections = 0
        self._verdict: Verdict | None = None

    def collect(self) -> None:
        """Clear TensorFlow's caches and free the garbage that the test made."""
        if not self._collected:
            self._collected = True
            kinds.clear_caches()
            # Freeing garbage runs callbacks, which let go of more.
            for _ in range(_MAX_COLLECTIONS):
                if not self.mark.collect_new() or not self.survivors():
                    break

    def collect_all(self) -> None:
        """Free old garbage too, which can hold new tensors. This costs as much as the heap."""
        self._full_collections += 1
        collector.collect()

    def survivors(self, *, shapes: bool = False) -> Objects:
        """Return the new tensors, variables and graphs that are the test's, uncollected garbage included."""
        found = self.mark.new_objects(kinds.suspects() if shapes else kinds.kinds().memory)
        if not found:
            return found
        lent, only, default = self.tracer.lent, self._only, graphs.global_graph()
        return Objects(
            item
            for item in found
            if item not in lent
            and (only is None or item in only)
            and not (item is default and not default.version)
        )

    def findings(self) -> tuple[Finding, ...]:
        return self.verdict().findings

    def verdict(self) -> Verdict:
        if self._verdict is None:
            self._verdict = self._judge()
            if self._imported:
                self._verdict = self._verdict._replace(
                    findings=(*self._verdict.findings, *self._made_by_imports())
                )
        return self._verdict

    def _judge(self) -> Verdict:
        if self.survivors():
            kinds.clear_caches()
            if self.survivors():
                self.collect()
        if not self.survivors() and self._shapes_are_accounted_for():
            return CLEAN
        local = self._judge_locally(known_holders=False) or self._judge_locally(known_holders=True)
        return local or self._judge_whole_heap()

    def _shapes_are_accounted_for(self) -> bool:
        if not (shapes := self.survivors(shapes=True)):
            return True
        query = Query()
        query.hidden = kinds.hidden_members()
        forest = search(shapes, query, Scope.LOCAL, self.mark)
        return all(forest.excess[node] <= 0 for node in forest.targets)

    def _judge_locally(self, *, known_holders: bool) -> Verdict | None:
        """Return the verdict if the new objects alone show that only exempt and known holders are involved."""
        if self.mark.watermark is None:
            return None
        query = self.tracer.query(whole_heap=False, known_holders=known_holders)
        forest = search(self.survivors(shapes=True), query, Scope.LOCAL, self.mark)
        targets = self.tracer.counted(forest)
        if any(forest.levels[node] in (Level.HELD, Level.NEVER) for node in targets):
            return None
        if all(forest.levels[node] == Level.EXEMPT for node in targets):
            return Verdict(exempt=WeakObjects(forest.objects[node] for node in targets))
        return self._describe(self.tracer.attribution(forest, query, counts_all=False))

    def _judge_whole_heap(self) -> Verdict:
        while True:
            query = self.tracer.query()
            forest = search(self.survivors(shapes=True), query, Scope.WHOLE, self.mark)
            if self._needs_full_collection(forest, query):
                del forest, query
                self.collect_all()
                if not self.survivors() and self._shapes_are_accounted_for():
                    return CLEAN
                continue
            found = self.tracer.refine(forest, query)
            del forest, query
            patience = self._patience_for(found)
            verdict = self._describe(found)
            del found
            if not patience or not self._some_die(verdict.judged, patience):
                return verdict

    def _needs_full_collection(self, forest: Forest, query: Query) -> bool:
        """A path from a module or stack proves a survivor alive, unless collecting would run code that cuts it."""
        targets = [node for node in self.tracer.counted(forest) if forest.levels[node] != Level.EXEMPT]
        if not targets or self._full_collections >= _MAX_COLLECTIONS:
            return False
        if forest.garbage_acts and (not self._full_collections or Level.NEVER not in forest.levels):
            return True
        # Old garbage can hold a survivor through an object that the search cannot see into.
        is_garbage = any(forest.levels[node] == Level.NEVER for node in targets)
        roots = (node for node, parent in enumerate(forest.parents) if parent < 0)
        is_native = any(
            forest.excess[node] > 0 and _is_anonymous(forest.objects[node], query) for node in roots
        )
        return (is_garbage and self._full_collections < 2) or (is_native and not self._full_collections)

    def _patience_for(self, found: Attribution) -> float:
        """Return how long to wait for other threads to let go. What one is just working on is no leak."""
        leaks = [claim for claim in found.claims if claim.kind == "leak" and not claim.ignored]
        if self._only is not None or not leaks:
            return 0.0
        roots = {found.chains.roots[claim.holder_node] for claim in leaks}
        if any(_is_anonymous(found.forest.objects[root], found.query) for root in roots):
            return _GRACE_SECONDS if threading.active_count() > 1 else _GRACE_SECONDS / 10
        return 0.002 if threading.active_count() > 1 else 0.0

    def _some_die(self, judged: WeakObjects, patience: float) -> bool:
        """Wait for survivors to die. If some do, only those of now that remain are judged next."""
        only = WeakObjects(self.survivors(shapes=True))
        start, count = time.monotonic(), len(judged.alive())
        while time.monotonic() < start + patience and (alive := len(judged.alive())):
            patience = _GRACE_SECONDS if alive < count else patience
            time.sleep(0.002)
        self.mark.collect_new()
        self._only = only
        return len(judged.alive()) < count

    def _describe(self, found: Attribution) -> Verdict:
        objects = found.forest.objects
        describer = Describer(warmed=self._warmed)
        recorded = recorded_on_tapes(found, self.tracer.attribute) if found.counts_all else []
        if recorded:
            found = found.without({node for entry in recorded for node in entry.targets})
        claims = sorted(
            (c for c in found.claims if c.kind != "exempt"), key=lambda c: (c.ignored, c.kind != "leak")
        )
        described = [(claim, describer.finding(found, claim)) for claim in claims]
        leaks = [
            claim for claim in claims if claim.kind == "leak" and claim.row is None and not claim.ignored
        ]
        others = second_holders(found, leaks, found.query)
        described = [(claim, _with_second_holder(finding, others.get(claim))) for claim, finding in described]
        described += [(e.claim, e.finding(objects, describer)) for e in recorded if e.claim.kind != "exempt"]

        groups = [(claim, claim.targets()) for claim in found.claims] + [
            (e.claim, e.targets) for e in recorded
        ]
        return Verdict(
            combined(finding for claim, finding in described if not claim.ignored),
            combined(finding for claim, finding in described if claim.ignored),
            WeakObjects(_members(objects, groups, exempt=False)),
            WeakObjects(_members(objects, groups, exempt=True)),
        )

    def _made_by_imports(self) -> Iterable[Finding]:
        describer = Describer(warmed=self._warmed)
        if any(self._alive(made) for made in self._imported.values()):
            self.collect()
        for module, made in self._imported.items():
            if alive := self._alive(made):
                finding = describer.weigh("first-use", f"import {module}", alive, set())
                if not self.tracer.options.ignores(finding.fingerprint, finding.holder):
                    yield replace(
                        finding, chain=Chain((Link(finding.holder, "module"),)), hint="The import made it."
                    )

    @staticmethod
    def _alive(made: WeakObjects) -> Objects:
        memory = kinds.kinds().memory
        return Objects(item for item in made.alive() if plain.is_a(item, memory))


def _is_anonymous(root: Any, query: Query) -> bool:
    """Whether a root is a frame or held natively, as opposed to a module or a named holder."""
    return id(root) not in query.names and not plain.is_a(root, type(time))


def _with_second_holder(finding: Finding, other: str | None) -> Finding:
    return finding if other is None else replace(finding, notes=(*finding.notes, f"Also held by {other}"))


def _members(objects: Objects, groups: list[tuple[Claim, list[int]]], *, exempt: bool) -> Iterable[Any]:
    return (objects[node] for claim, nodes in groups if (claim.kind == "exempt") == exempt for node in nodes)
