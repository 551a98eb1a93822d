"""Questions about the heap as it is now, outside any check."""

import sys
from dataclasses import replace

from leakcheck.engine.attribution import Attribution, KnownQuery
from leakcheck.engine.findings import Describer
from leakcheck.engine.options import Options
from leakcheck.engine.recorded import recorded_on_tapes
from leakcheck.heap import collector, plain
from leakcheck.heap.chains import Chains
from leakcheck.heap.own import Objects
from leakcheck.heap.search import Level, Query, Scope, search
from leakcheck.render.merge import combined
from leakcheck.render.report import Report
from leakcheck.report import Chain, Finding, Link, ReportData, Unmeasured
from leakcheck.tf import graphs, kinds, known, private, weigh


def why_alive(obj: object) -> Chain:
    """Return the shortest chain from a module to `obj`. Failing that: from a running function or native code."""
    targets = Objects([obj])
    del obj
    query = Query()
    query.hidden = kinds.hidden_members()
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
            (Link("<nothing but this call>", weigh.describe(targets[0]) or plain.describe(targets[0])),)
        )
    return Chains(forest, query.names, weigh.describe).chain(forest.targets[0])


def _attribute(objects: Objects, options: Options, wanted: tuple[type, ...] = ()) -> Attribution:
    query = KnownQuery()
    if (default := graphs.global_graph()) is not None:
        query.add_known(default, known.DEFAULT_GRAPH)
    query.add_known_holders()
    forest = search(objects, query, Scope.WHOLE, wanted=wanted)
    arrays = collector.array_type() or ()
    chains = Chains(forest, query.names, weigh.describe)
    # Garbage is left out, except for a cycle through an array, which is never freed.
    alive = [
        node
        for node in forest.targets
        if forest.levels[node] != Level.NEVER or plain.is_a(forest.objects[chains.roots[node]], arrays)
    ]
    return Attribution(forest, query, options, lambda item: True, alive, counts_all=True)


def live_findings(options: Options | None = None) -> tuple[Finding, ...]:
    """Return every live tensor, variable and graph by holder: "leak" for unknown ones, else the known holder's kind.

    It collects nothing and clears no cache, so any thread may call it at any time.
    """
    options = options or Options()
    if not private.is_loaded():
        return ()
    found = _attribute(Objects(), options, kinds.kinds().memory)
    describer = Describer()
    recorded = recorded_on_tapes(found, lambda tapes: _attribute(tapes, options))
    found = found.without({node for entry in recorded for node in entry.targets})
    findings = [describer.finding(found, claim) for claim in found.claims if not claim.ignored]
    findings += [
        entry.finding(found.forest.objects, describer) for entry in recorded if not entry.claim.ignored
    ]
    return combined(findings)


def census() -> Report:
    """Return all live tensors, variables and graphs by holder, largest first."""
    private.require_installed()
    subject = "this process"
    try:
        kinds.clear_caches()
        live = tuple(replace(finding, kind="live", hint="") for finding in live_findings())
    except collector.UnmeasurableError as error:
        return Report.of(ReportData(subject, unmeasured=(Unmeasured(subject, str(error)),)))
    return Report.of(ReportData(subject, combined(live)))
