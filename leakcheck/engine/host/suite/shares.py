"""At the end of a suite, shares out what the process gained by holder, cause and test."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate

from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host.account import balanced, cause_share, holder_share, with_true_pools
from leakcheck.engine.host.native_causes import NativeCause, Origin, Origins, by_cause
from leakcheck.engine.host.python_holders import PythonHolder
from leakcheck.engine.host.readings import exempt_streams
from leakcheck.engine.host.suite.heap import IMPORTS, SuiteHeap
from leakcheck.engine.host.weighing import Weighing, weigh_holders
from leakcheck.engine.tensors.runners import RECORD_OF_TESTS, is_runner_frame
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.search import Level
from leakcheck.meters.hooks import Blocks, paused
from leakcheck.reports.model import Account, Finding, ReportData, Share
from leakcheck.tf.host import heap_sizes

_LEAST_SHARE = 2**18  # four samples; less is mostly chance
_MOST_TESTS = 20  # for each holder or cause
_SPREAD_OUT = "It fails no test by itself. It grew a little at a time, or in code that is not judged."


class SuiteShares(Own):
    """One weighing of the whole heap. None of its findings fails: one run cannot tell a cache from a leak."""

    def __init__(self, heap: SuiteHeap, account: Account, freed: int, runner: Objects) -> None:
        """`runner` are the objects through which pytest keeps what it knows of the tests."""
        self._heap, self._account, self._freed, self._runner = heap, account, freed, runner
        self._shares: list[Share] = []
        self._findings: list[Finding] = []

    def report(self) -> ReportData:
        heap, notes = self._heap, []
        with paused():
            if heap.recording is not None and heap.origins is not None:
                self._share_blocks(heap.recording.blocks(), heap.origins)
            else:
                for holder in self._weigh(None).holders.values():
                    self._add_holder(holder, holder.gain, {})
                notes.append(
                    f"Native causes, and the tests behind each holder, are missing: {heap.why_no_hooks}."
                )
        shares = balanced(self._account.gained, self._shares, freed=self._freed)
        report = ReportData(
            "",
            tuple(with_true_pools(self._findings, shares, heap.tolerance)),
            checked=0,
            notes=tuple(notes),
            accounts=(replace(self._account, shares=shares),),
        )
        return report.accepting(lambda f: bool(f.excused_by) or heap.options.ignores_finding(f), "ignore")

    def _weigh(self, blocks: Blocks | None) -> Weighing:
        heap, query = self._heap, exempt_streams(KnownQuery().add_known_holders(whole_heap=True))
        query.frame_level = lambda frame: Level.EXEMPT if is_runner_frame(frame) else Level.HELD
        for part in self._runner:
            query.add_known(part, RECORD_OF_TESTS)
        least = min(_LEAST_SHARE, heap.tolerance)
        sizes = partial(heap_sizes, None if blocks is None else heap.older)
        return weigh_holders(
            query, heap.options, least=least, earlier=heap.first_image, blocks=blocks, native_sizes=sizes
        )

    def _share_blocks(self, everything: Blocks, origins: Origins) -> None:
        imported = sum(total.nbytes for total in everything.totals() if total.label == IMPORTS)
        self._shares.append(Share("modules that tests imported", "python", imported))
        blocks = everything.with_label(IMPORTS.__ne__)
        weighing = self._weigh(blocks)
        scattered, amounts = Counter[int](), Counter[Origin]()
        labels: dict[Origin, Counter[int]] = defaultdict(Counter)
        for total in blocks.totals():
            scattered[total.label] += total.nbytes
        for total in blocks.totals(weighing.claimed):
            scattered[total.label] -= total.nbytes
            amounts[origin := origins.of(total.site)] += total.nbytes
            labels[origin][total.label] += total.nbytes
        for holder in sorted(weighing.holders.values(), key=lambda each: -each.gain):
            scattered.subtract(holder.by_label)
            before, claimed = amounts.copy(), holder.by_label.total()
            origins.give_to_holders(
                amounts, [(holder, holder.gain if holder.has_graphs else max(holder.gain - claimed, 0))]
            )
            by_label = holder.by_label + _spread(before - amounts, labels)
            self._add_holder(holder, by_label.total(), by_label)
        for cause, by_label in _causes(amounts, labels):
            self._add_cause(cause, by_label)
        self._shares.append(
            Share(
                "many small Python holders", "python", (+scattered).total(), levels=self._levels(+scattered)
            )
        )

    def _add_holder(self, holder: PythonHolder, nbytes: int, by_label: Mapping[int, int]) -> None:
        finding = holder.after_one_run()
        self._shares.append(holder_share(finding, nbytes, self._levels(by_label)))
        if holder.is_exempt or finding.kind == "first-use" or nbytes <= self._heap.tolerance:
            return
        if finding.kind == "leak":
            finding = replace(finding, kind="live", notes=(*finding.notes, _SPREAD_OUT))
        self._add_finding(replace(finding, nbytes=nbytes, retained=max(holder.nbytes, 0)), by_label)

    def _add_cause(self, cause: NativeCause, by_label: Mapping[int, int]) -> None:
        self._shares.append(cause_share(cause, self._levels(by_label)))
        if cause.nbytes > self._heap.tolerance and cause.cause.role != "drip":
            finding = cause.finding(is_estimate=True)
            self._add_finding(replace(finding, kind="library") if cause.can_fail else finding, by_label)

    def _add_finding(self, finding: Finding, by_label: Mapping[int, int]) -> None:
        tests = Counter[str]()
        for label, nbytes in by_label.items():
            if label and label % 2 == 0 and nbytes > 2 * self._heap.interval:  # one sample proves nothing
                tests[self._heap.tests[label // 2 - 1]] += nbytes
        kind = "live" if finding.kind in self._heap.options.fail_on else finding.kind
        self._findings.append(replace(finding, kind=kind, by_test=tuple(tests.most_common(_MOST_TESTS))))

    def _levels(self, by_label: Mapping[int, int]) -> tuple[int, ...]:
        """Return how much of what is alive at the end had been allocated by each of the account's positions."""
        if not by_label:
            return ()
        added = [0] * (len(self._heap.tests) + 1)
        for label, nbytes in by_label.items():
            added[label // 2] += nbytes
        so_far = list(accumulate(added))
        return tuple(so_far[int(position)] for position in self._account.positions)


def _causes(
    amounts: Mapping[Origin, int], labels: Mapping[Origin, Counter[int]]
) -> list[tuple[NativeCause, Counter[int]]]:
    """Return each cause with its bytes by label. Tensors go with a larger cache only if one test made both."""
    by_label: dict[int, Counter[Origin]] = defaultdict(Counter)
    for origin, nbytes in amounts.items():
        for label, part in _spread({origin: nbytes}, labels).items():
            by_label[label][origin] = part
    causes: dict[str, tuple[NativeCause, Counter[int]]] = {}
    for label, parts in by_label.items():
        for found in by_cause(parts):
            whole, spread = causes.setdefault(found.cause.holder, (NativeCause(found.cause), Counter()))
            whole.origins.update(found.origins)
            whole.beside.update(found.beside)
            spread[label] += found.nbytes
    return list(causes.values())


def _spread(amounts: Mapping[Origin, int], labels: Mapping[Origin, Counter[int]]) -> Counter[int]:
    """Share out a part of each origin's bytes among labels, as all its bytes are."""
    spread = Counter[int]()
    for origin, nbytes in amounts.items():
        whole = labels[origin].total()
        spread.update({label: part * nbytes // whole for label, part in labels[origin].items()})
    return +spread
