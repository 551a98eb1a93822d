"""Questions about the heap as it is now, outside any check."""

import sys
from dataclasses import replace

from leakcheck.engine.census.earlier import Earlier
from leakcheck.engine.census.listed import Listed, end_of
from leakcheck.engine.census.references import with_ways_to_free
from leakcheck.engine.holders.findings import FindingBuilder
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.holders.snapshot import Snapshot
from leakcheck.engine.host.weighing import large_holders
from leakcheck.engine.options import Options
from leakcheck.heap import collector, safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level, Scope, search
from leakcheck.heap.weakset import WeakObjects
from leakcheck.reports.merge import combined
from leakcheck.reports.model import CENSUS, Chain, Link, ReportData, Unmeasured
from leakcheck.reports.report import Report
from leakcheck.tf import (
    clear_caches,
    describe,
    is_empty_default_graph,
    is_imported,
    require_installed,
    tracked,
    unconverted,
    unseen_framework,
)

_LARGE = 2**20  # below this, the tables of libraries would crowd out the program's data


@unconverted
def why_alive(obj: object) -> Chain:
    """Return the shortest chain from a module to `obj`. Failing that: from a running function or native code."""
    targets = Objects([obj])
    del obj
    query = KnownQuery()
    caller = sys._getframe(1)
    # Whoever asks holds the object, and knows that already.
    query.frame_level = lambda frame: Level.EXEMPT if frame is caller else Level.HELD
    forest = search(targets, query, Scope.REACHABLE)
    if forest.levels[forest.targets[0]] != Level.HELD:
        forest = search(targets, query, Scope.WHOLE)
        # Python 3.10 keeps the argument on the caller's stack, where it looks like one native reference.
        if len(forest.objects) == 1 and forest.excess[0] <= (sys.version_info < (3, 11)):
            query.frame_level = lambda frame: Level.HELD
            forest = search(targets, query, Scope.REACHABLE)
    if forest.levels[forest.targets[0]] == Level.NEVER and len(forest.objects) == 1:
        return Chain(
            (Link("<nothing but this call>", describe(targets[0]) or safe_read.describe(targets[0])),)
        )
    chains = Chains(forest, query.names, describe)
    chain = chains.chain(forest.targets[0])
    if chains.is_native(chains.roots[forest.targets[0]]) and safe_read.is_a(targets[0], tracked().memory):
        snapshot = Snapshot(Options(), targets)
        snapshot.search_whole_heap()
        return next((finding.chain for _, finding in snapshot.on_tapes(FindingBuilder())), chain)
    return chain


def _tensor_holders(alive: Objects, earlier: Earlier | None) -> list[Listed]:
    # An empty default graph is never shown, and would cost a search of the whole heap.
    wanted = Objects(item for item in alive if not is_empty_default_graph(item))
    if earlier is not None:
        wanted = Objects(item for item in wanted if item not in earlier.objects)
    if not wanted:
        return []
    snapshot = Snapshot(Options(), wanted)
    if snapshot.rest:
        snapshot.search_whole_heap()
    findings = combined(replace(finding, kind="live", hint="") for _, finding in snapshot.others(()))
    if earlier is not None:  # what the whole holder retains is more than it gained
        findings = tuple(replace(finding, retained=None) for finding in findings)
    snapshot.holdings(WeakObjects())
    places = {id(item): index for index, item in enumerate(wanted)}
    members = {holder.name: ids for holder, ids in snapshot.members.items()}
    return [
        Listed(f, Objects(wanted[places[n]] for n in members.get(f.holder, ()) if n in places) or end_of(f))
        for f in findings
    ]


def _take_census(host: bool, earlier: Earlier | None) -> Report:
    alive = Objects()
    if is_imported():
        clear_caches()
        alive = collector.instances(tracked().memory)
    large = [Listed(finding, end_of(finding)) for finding in large_holders(_LARGE)] if host else None
    now = Earlier(alive, large)
    listed = _tensor_holders(alive, earlier)
    if large is not None:
        listed = _beside(listed, large if earlier is None else earlier.gains(large, _LARGE))
    gaps = (Unmeasured(CENSUS, reason),) if (reason := unseen_framework()) else ()
    subject = CENSUS if earlier is None else f"{CENSUS}, counting only what is new,"
    notes = () if earlier is None else earlier.unlisted_gain(now, listed)
    report = Report.of(
        with_ways_to_free(ReportData(subject, unmeasured=gaps, notes=notes, is_census=True), listed)
    )
    now.keep_for(report)
    return report


def _beside(tensors: list[Listed], large: list[Listed]) -> list[Listed]:
    """A holder of both tensors and other memory is listed once, with the larger size."""
    by_holder = {entry.finding.holder: entry for entry in tensors}
    for entry in large:
        if (known := by_holder.setdefault(entry.finding.holder, entry)).finding.size < entry.finding.size:
            known.finding = replace(known.finding, retained=entry.finding.size)
            known.objects += entry.objects
    return list(by_holder.values())


@unconverted
def census(*, host: bool = False, since: Report | None = None) -> Report:
    """Return all live tensors, variables and graphs by holder, largest first, with the way to free each.

    `host=True` adds the large holders of arrays and other Python memory. `since` is an earlier census, and
    leaves only what was gained after it.
    """
    if not isinstance(host, bool):
        raise TypeError(f"host is True or False, not {type(host).__name__}")
    earlier = None if since is None else Earlier.of(since, host=host)
    require_installed()
    try:
        return collector.undisturbed(lambda: _take_census(host, earlier))
    except collector.UnmeasurableError as error:
        return Report.of(ReportData(CENSUS, unmeasured=(Unmeasured(CENSUS, str(error)),), is_census=True))
