"""Finds every reference that must go before a holder's memory is free.

A search shows one way to each object. So the reference on that way is cut, and the search is run again, until it
finds none.
"""

from dataclasses import replace

from leakcheck.engine.census.listed import Listed
from leakcheck.engine.census.places import Places, Reference, commands_for, commands_for_outputs
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.collector import instances
from leakcheck.heap.search import Fence, Forest, Guide, Level, Scope, search
from leakcheck.reports.model import Finding, ReportData
from leakcheck.reports.render.numbers import format_names
from leakcheck.reports.render.text import MAX_FINDINGS, ranked
from leakcheck.tf import describe, is_eager_tensor, library_fence, own_modules

_MAX_SEARCHES = 16  # for one holder; an output of IPython takes five
_ANY_RANGE = 255  # the most that a guide can have
_MAX_NAMED = 12
_PLAIN = (list, tuple, dict)
_COLLECT = "import gc; gc.collect()"


class _Freeing(Own):
    """The references to the objects of one finding."""

    def __init__(self, listed: Listed, places: Places) -> None:
        self.listed, self._places = listed, places
        self.cuts = Objects()
        self.references: dict[Reference, None] = {}
        self._may_be_in_a_cycle = False
        self.is_complete = False

    def search_near(self, libraries: Fence) -> None:
        query = KnownQuery()
        query.fence = libraries
        for _ in range(_MAX_SEARCHES):
            known = len(self.cuts)
            forest = search(self.listed.objects, query, Scope.REACHABLE)
            self.take(forest, query, [node for node in forest.targets if forest.levels[node] == Level.HELD])
            if len(self.cuts) == known:
                self.is_complete = True
                return
            for source, destination in self.cuts[known:]:
                query.add_cut(source, destination, Level.NEVER)

    def take(self, forest: Forest, query: KnownQuery, held: list[int]) -> None:
        """Note the last place on the way to each of these nodes. A way with no place is cut at its start."""
        objects, parents, seen = forest.objects, forest.parents, set[int]()
        chains = Chains(forest, query.names, describe)
        for end in held:
            node, is_plain = end, is_eager_tensor(objects[end]) or type(objects[end]) in _PLAIN
            while node not in seen:
                seen.add(node)
                if (parent := parents[node]) < 0:
                    self.references[Reference((chains.holder(end)[0] or chains.line(end),))] = None
                    break
                edge = Objects([objects[parent], objects[node]])
                if reference := self._places.reference(edge):
                    self.references[reference] = None
                    self.cuts.append(edge)
                    break
                node, is_plain = parent, is_plain and type(objects[parent]) in _PLAIN
            self._may_be_in_a_cycle |= not is_plain

    def finding(self) -> Finding:
        finding = self.listed.finding
        references = [reference for reference in self.references if reference.sort != "passing"]
        if not references:
            return finding
        names = list(dict.fromkeys(name for reference in references for name in reference.names))
        stuck = list(dict.fromkeys(name for r in references if not r.command for name in r.names))
        subject = "This reference" if len(names) == 1 else "These references"
        notes = [f"{subject} must go: {format_names(names, _MAX_NAMED)}."]
        if not self.is_complete:
            notes.append("It has more references than these. Take another census when they are gone.")
        hint = ""
        if commands := commands_for(references):
            commands += [_COLLECT] * self._may_be_in_a_cycle
            steps = _steps(commands)
            hint = f"To free it, run {steps}."
            if stuck:
                hint = (
                    f"Run {steps}. It stays alive until {format_names(stuck, _MAX_NAMED)} lets go of it too."
                )
        return replace(finding, hint=hint, notes=(*finding.notes, *notes))


def _steps(commands: list[str]) -> str:
    return ", then ".join(f"`{command}`" for command in commands)


def with_ways_to_free(report: ReportData, listed: list[Listed]) -> ReportData:
    """Return `report` with these findings. Those that it shows get their references and the commands."""
    by_finding = {id(entry.finding): entry for entry in listed}
    ordered = [by_finding[id(finding)] for finding in ranked(tuple(entry.finding for entry in listed))]
    if not ordered:
        return report
    places = Places()
    freeings = [_Freeing(entry, places) for entry in ordered[:MAX_FINDINGS]]
    # `sys` has the last traceback, and at Python's own prompt `builtins` has the last result.
    libraries = library_fence(but=("sys", "builtins"))
    for freeing in freeings:
        freeing.search_near(libraries)
    _search_libraries(freeings)
    findings = [freeing.finding() for freeing in freeings] + [
        entry.finding for entry in ordered[MAX_FINDINGS:]
    ]
    commands = commands_for_outputs(reference for freeing in freeings for reference in freeing.references)
    notes = (f"To drop the outputs of all cells, run {_steps(commands)}.",) if commands else ()
    return replace(report, findings=tuple(findings), notes=(*report.notes, *notes))


def _is_out_of_reach(targets: Objects, query: KnownQuery) -> bool:
    """Whether the program's own modules account for every reference to `targets`, and all their ways are cut."""
    guides = [Guide(id(part), 0, -1, _ANY_RANGE) for part in own_modules()]
    ours, count = instances((Own,)), len(query.roots)
    try:
        query.keep_out(ours)  # so that our own references are seen and counted
        forest = search(targets, query, Scope.NEAR, guides=guides)
    finally:  # both lists lead to themselves, and would keep the targets alive
        ours.clear()
        del query.roots[count:]
    return not any(forest.doubts[node] or forest.levels[node] == Level.HELD for node in forest.targets)


def _search_libraries(freeings: list[_Freeing]) -> None:
    """One slow search serves all the holders. It shows what would still keep them after every command."""
    query, targets = KnownQuery(), Objects()
    for freeing in freeings:
        targets += freeing.listed.objects
        for source, destination in freeing.cuts:
            query.add_cut(source, destination, Level.NEVER)
    if _is_out_of_reach(targets, query):
        return
    forest = search(targets, query, Scope.REACHABLE)
    held = {id(forest.objects[node]): node for node in forest.targets if forest.levels[node] == Level.HELD}
    for freeing in freeings:
        if nodes := [held[id(item)] for item in freeing.listed.objects if id(item) in held]:
            freeing.take(forest, query, nodes)
