"""Questions about the heap as it is now, outside any check."""

import sys
from collections.abc import Iterator
from dataclasses import replace

from leakcheck.engine.holders.findings import FindingBuilder
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.holders.snapshot import Snapshot
from leakcheck.engine.options import Options
from leakcheck.heap import collector, safe_read
from leakcheck.heap.chains import Chains
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.search import Level, Scope, search
from leakcheck.reports.merge import combined
from leakcheck.reports.model import CENSUS, Chain, Finding, Link, ReportData, Unmeasured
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


def _live_findings() -> Iterator[Finding]:
    if not is_imported():
        return
    clear_caches()
    # An empty default graph is never shown, and would cost a search of the whole heap.
    objects = collector.instances(tracked().memory)
    snapshot = Snapshot(Options(), Objects(item for item in objects if not is_empty_default_graph(item)))
    if snapshot.rest:
        snapshot.search_whole_heap()
    yield from (replace(finding, kind="live", hint="") for _, finding in snapshot.others(()))


@unconverted
def census() -> Report:
    """Return all live tensors, variables and graphs by holder, largest first."""
    require_installed()
    try:
        gaps = (Unmeasured(CENSUS, reason),) if (reason := unseen_framework()) else ()
        return Report.of(ReportData(CENSUS, combined(_live_findings()), unmeasured=gaps, is_census=True))
    except collector.UnmeasurableError as error:
        return Report.of(ReportData(CENSUS, unmeasured=(Unmeasured(CENSUS, str(error)),), is_census=True))
