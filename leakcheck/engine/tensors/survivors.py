"""Settles the heap after a test and judges what is still alive, by the cheapest means that prove the verdict."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from types import FrameType
from typing import NamedTuple

from leakcheck.engine.holders.findings import FindingBuilder
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.tensors.holder_search import HolderSearch
from leakcheck.engine.tensors.shapes import counted
from leakcheck.engine.tensors.verdict import CLEAN, TensorVerdict, verdict_on
from leakcheck.heap import collector, safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.marks import Mark
from leakcheck.heap.search import Forest, Level, Scope, search
from leakcheck.heap.sizes import adopt_garbage
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.model import Chain, Finding, Link
from leakcheck.tf import clear_caches, is_eager_tensor, is_empty_default_graph, suspects, tracked
from leakcheck.unpatched import time

_MAX_COLLECTIONS = 3  # finalizers can let go of more garbage, but seldom twice over
_COLLECTIONS_FOR_GARBAGE = 2  # garbage that outlasts these cannot be collected
_GRACE_SECONDS = 0.25  # long enough for another thread to finish with the batch that it has in hand
_POLL_SECONDS = 0.002


class _Leaks(NamedTuple):
    """Where a search found its leaks, which says how far it can be trusted."""

    exist: bool = False
    are_native: bool = False
    """Old garbage may be the true holder, through an object that the search cannot see into."""
    are_on_other_stacks: bool = False

    @classmethod
    def under(cls, roots: list[tuple[Chains, int]]) -> "_Leaks":
        frames = [(chains, root) for chains, root in roots if type(chains.forest.objects[root]) is FrameType]
        return cls(
            exist=bool(roots),
            are_native=any(chains.is_native(root) for chains, root in roots),
            are_on_other_stacks=not all(chains.is_on_this_thread(root) for chains, root in frames),
        )

    def patience(self) -> float:
        """Return how long to wait for other threads to let go. What one is just working on is no leak."""
        if self.are_native or self.are_on_other_stacks:
            return _GRACE_SECONDS
        return _POLL_SECONDS if self.exist and threading.active_count() > 1 else 0.0


class Survivors(Own):
    """The end of one check. Every step is done at most once, however many probes ask for it."""

    def __init__(
        self, mark: Mark, holder_search: HolderSearch, imported: dict[str, WeakObjects], *, warmed: bool
    ) -> None:
        self.mark = mark
        self.holder_search = holder_search
        self._imported = imported
        self._warmed = warmed
        self._only: WeakObjects | None = None
        self._collected = False
        self._full_collections = 0
        self._verdict: TensorVerdict | None = None

    def collect(self) -> None:
        """Clear TensorFlow's caches and free the garbage that the test made."""
        if not self._collected:
            self._collected = True
            clear_caches()
            self._collect_new()

    def _collect_new(self) -> None:
        """Freeing garbage runs callbacks, which let go of more."""
        for _ in range(_MAX_COLLECTIONS):
            if not self.mark.collect_new() or not self.alive():
                break

    def collect_all(self) -> None:
        """Free old garbage too, which can hold new tensors. This costs as much as the heap."""
        self._full_collections += 1
        collector.collect()

    def alive(self, *, shapes: bool = False) -> Objects:
        """Return the new tensors, variables and graphs that are the test's, uncollected garbage included."""
        found = self.mark.new_objects(suspects() if shapes else tracked().memory)
        if not found:
            return found
        excluded, only = self.holder_search.excluded, self._only
        return Objects(
            item
            for item in found
            if item not in excluded
            and (only is None or item in only)
            and (is_eager_tensor(item) or not is_empty_default_graph(item))
        )

    def verdict(self) -> TensorVerdict:
        if self._verdict is None:
            self._verdict = self._judge()
            if self._imported:
                self._verdict = self._verdict._replace(
                    findings=(*self._verdict.findings, *self._made_by_imports())
                )
        return self._verdict

    def _judge(self) -> TensorVerdict:
        if self.alive():
            clear_caches()
            if self.alive():
                self.collect()
        if verdict := self._judge_cheaply():
            return verdict
        # A finished test case is older than its check, and is often in a cycle with what its setUp made.
        if adopt_garbage(self.mark, suspects()):
            self._collect_new()
            verdict = self._judge_cheaply()
        return verdict or self._judge_nearby(is_wide=True) or self._judge_whole_heap()

    def _judge_cheaply(self) -> TensorVerdict | None:
        if not self.alive() and self._shapes_are_accounted_for():
            return CLEAN
        local = self._judge_locally(with_known=False) or self._judge_locally(with_known=True)
        return local or self._judge_nearby(is_wide=False)

    def _shapes_are_accounted_for(self) -> bool:
        if not (shapes := self.alive(shapes=True)):
            return True
        forest = search(shapes, KnownQuery(), Scope.LOCAL, self.mark)
        return all(forest.excess[node] <= 0 for node in forest.targets)

    def _judge_locally(self, *, with_known: bool) -> TensorVerdict | None:
        """Return the verdict if the new objects alone show that only exempt and known holders are involved."""
        if self.mark.watermark is None:
            return None
        query = self.holder_search.query(whole_heap=False, with_known=with_known)
        forest = search(self.alive(shapes=True), query, Scope.LOCAL, self.mark)
        targets = counted(forest)
        if any(forest.levels[node] in (Level.HELD, Level.NEVER) for node in targets):
            return None
        if all(forest.levels[node] == Level.EXEMPT for node in targets):
            return TensorVerdict(exempt=WeakObjects(forest.objects[node] for node in targets))
        found = self.holder_search.grouping(forest, query, counts_all=False)
        return verdict_on(found, self.holder_search, self._warmed)[0]

    def _judge_nearby(self, *, is_wide: bool) -> TensorVerdict | None:
        """Return the verdict if every reference to the survivors lies on a way that is known, or is easily found."""
        verdict, leaks = collector.undisturbed(lambda: self._search_nearby(is_wide))
        return None if verdict is None or self._some_die(verdict, leaks.patience()) else verdict

    def _search_nearby(self, is_wide: bool) -> tuple[TensorVerdict | None, _Leaks]:
        if (
            self.mark.watermark is None
            or (found := self.holder_search.nearby(self.alive(shapes=True), is_wide=is_wide)) is None
        ):
            return None, _Leaks()
        verdict, roots = verdict_on(found, self.holder_search, self._warmed)
        if self.holder_search.needs_old_garbage(verdict.findings, found.forest):
            return None, _Leaks()
        return verdict, _Leaks.under(roots)

    def _judge_whole_heap(self) -> TensorVerdict:
        while True:
            verdict, leaks = collector.undisturbed(self._search_heap)
            if verdict is None or (leaks.are_native and not self._full_collections):
                self.collect_all()
                if not self.alive() and self._shapes_are_accounted_for():
                    return CLEAN
            elif not self._some_die(verdict, leaks.patience()):
                return verdict

    def _search_heap(self) -> tuple[TensorVerdict | None, _Leaks]:
        """Return no verdict if a full collection could change it."""
        query = self.holder_search.query()
        forest = search(self.alive(shapes=True), query, Scope.WHOLE, self.mark)
        if self._needs_full_collection(forest):
            return None, _Leaks()
        found = self.holder_search.refine(forest, query)
        verdict, roots = verdict_on(found, self.holder_search, self._warmed)
        return verdict, _Leaks.under(roots)

    def _needs_full_collection(self, forest: Forest) -> bool:
        """A path from a module or stack proves a survivor alive, unless collecting would run code that cuts it."""
        levels = {forest.levels[node] for node in counted(forest)} - {Level.EXEMPT}
        if not levels or self._full_collections >= _MAX_COLLECTIONS:
            return False
        return forest.garbage_acts or (
            Level.NEVER in levels and self._full_collections < _COLLECTIONS_FOR_GARBAGE
        )

    def _some_die(self, verdict: TensorVerdict, patience: float) -> bool:
        """Wait for survivors to die. If some do, the rest are judged again, and nothing that was made since."""
        judged = verdict.judged
        count = len(judged)  # some may be dead already, if the search was the last to hold them
        if not patience and len(judged.alive()) == count:
            return False
        start = time.perf_counter()
        while time.perf_counter() < start + patience and (alive := len(judged.alive())):
            patience = _GRACE_SECONDS if alive < count else patience
            time.sleep(_POLL_SECONDS)
        self.mark.collect_new()
        self._only = WeakObjects(judged.alive() + verdict.exempt.alive())
        return len(judged.alive()) < count

    def _made_by_imports(self) -> Iterable[Finding]:
        builder = FindingBuilder(warmed=self._warmed)
        if any(self._alive_in(made) for made in self._imported.values()):
            self.collect()
        for module, made in self._imported.items():
            if alive := self._alive_in(made):
                finding = builder.weigh("first-use", f"import {module}", alive, set())
                if not self.holder_search.options.ignores(finding.fingerprint, finding.holder):
                    yield replace(
                        finding, chain=Chain((Link(finding.holder, "module"),)), hint="The import made it."
                    )

    @staticmethod
    def _alive_in(made: WeakObjects) -> Objects:
        memory = tracked().memory
        return Objects(item for item in made.alive() if safe_read.is_a(item, memory))
