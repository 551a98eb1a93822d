"""Shares out the growth of each device among those who hold it, in the order of `STEPS`."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from leakcheck.engine.bytes import buffer_holders
from leakcheck.engine.bytes.ledger import Ledger
from leakcheck.engine.bytes.settle import RunGrowth
from leakcheck.engine.options import Options
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.meters.reading import CHUNK, BufferKey
from leakcheck.reports.model import Finding, fingerprint_of
from leakcheck.sizes import format_size
from leakcheck.tf import hints, noun
from leakcheck.tf.memory import buffers, views
from leakcheck.tf.memory.inventory import Entry

_HOLDERS_SHOWN = 3
_MOST_SCALARS = 64  # the samplers of TensorFlow Probability keep up to 40
_RUN_AGAIN = "the decorator, which can run the test again"


@dataclass
class Share:
    """The bytes that one holder has gained."""

    finding: Finding
    ignored: bool = False
    nbytes: Counter[str] = field(default_factory=Counter)
    """By device."""
    can_hold_more: bool = False
    """Whether it keeps a graph, dataset or resource, whose native bytes Python cannot count."""
    can_pile_up: bool = True
    has_graph: bool = False

    @property
    def fails(self) -> bool:
        return self.finding.kind in ("leak", "growth") and not self.ignored


@dataclass
class EarlierRuns:
    """What a run knows of those before it."""

    alone: bool = True
    """Whether there were none, so that nothing is known to cancel out."""
    exempt_piles_up: bool = False
    """Whether what the last one returned or bound is still alive."""
    views: set[int] | None = None
    """The addresses that views kept, if the last one looked for them."""


class Blame(Own):
    """The ledgers of one run, and the shares that have been claimed from them so far."""

    def __init__(
        self, run: RunGrowth, options: Options, ledgers: dict[str, Ledger], earlier: EarlierRuns
    ) -> None:
        self.run, self.options, self.ledgers, self.earlier = run, options, ledgers, earlier
        self.shares: list[Share] = []
        self.doubts: list[str] = []
        self.excused: set[BufferKey] = set()
        """The buffers that were claimed by holders that pass."""
        self.stranded = Counter[str]()
        """The native bytes that were charged to the allocators, by device."""
        self.exempt_views = Counter[str]()
        """The bytes that views of the test's own may keep, where their age is unknown."""
        self.views_seen: set[int] = set()

    def claim(self, keys: set[BufferKey], *, passes: bool) -> Counter[str]:
        if passes:  # a buffer that a leak has claimed is not excused by sharing it
            self.excused |= {
                key for key in keys if any(book.is_unclaimed(key) for book in self.ledgers.values())
            }
        return +Counter({device: ledger.claim(keys) for device, ledger in self.ledgers.items()})

    def charged(self, device: str) -> int:
        return sum(share.nbytes[device] for share in self.shares if share.fails) - self.stranded[device]

    def kept(self, device: str) -> int:
        """Return what the holders that fail have gained, less the older bytes that were freed."""
        ledger = self.ledgers[device]
        return max(0, self.charged(device) - ledger.credit + min(0, ledger.native))

    def rest(self, device: str) -> int:
        """Return the bytes that nobody has claimed. Only over several runs do freed tensors make up for them."""
        ledger = self.ledgers[device]
        spare = 0 if self.earlier.alone else max(0, ledger.credit - self.charged(device))
        return max(0, ledger.native + ledger.unclaimed - spare)

    def exceeding(self) -> list[str]:
        """Return the devices that fail, unless a later step finds better."""
        amounts = {
            device: self.kept(device) + self.stranded[device] + self.rest(device) for device in self.ledgers
        }
        return [device for device, nbytes in amounts.items() if nbytes > self.options.tolerance]

    def findings(self) -> tuple[list[Finding], list[Finding]]:
        """Return the findings and the ignored findings."""
        failing = [d for d in self.ledgers if self.kept(d) + self.stranded[d] > self.options.tolerance]
        findings, ignored = list[Finding](), list[Finding]()
        for share in self.shares:
            if share.fails and (finding := self._as_growth(share, failing)):
                findings.append(finding)
            elif not share.fails and share.nbytes:
                (ignored if share.ignored else findings).append(share.finding)
        return findings, ignored

    def _as_growth(self, share: Share, failing: list[str]) -> Finding | None:
        finding = share.finding
        most = {device: self.kept(device) if finding.chain else self.stranded[device] for device in failing}
        if not (amounts := +Counter({device: min(share.nbytes[device], most[device]) for device in failing})):
            return None
        if finding.kind == "leak" and self.options.tensors and "leak" in self.options.fail_on:
            return finding  # the check of tensors fails it too, and it is reported once
        return replace(finding, kind="growth", nbytes=amounts.total(), devices=tuple(sorted(amounts.items())))


def new_objects(found: Blame) -> None:
    """New tensors and variables claim their buffers, the leaks first."""
    verdict = found.run.survivors.verdict()
    shares = [Share(finding) for finding in verdict.findings] + [Share(f, True) for f in verdict.excused]
    for share in sorted(shares, key=lambda share: not share.fails):
        finding = share.finding
        if members := verdict.members.get((finding.kind, finding.fingerprint, share.ignored)):
            share.nbytes = found.claim(found.run.watch.keys_of(members.alive()), passes=not share.fails)
            share.can_hold_more = buffers.can_hold_more(members.alive())
            share.has_graph = any(noun(item) == "graph" for item in members.alive())
            share.can_pile_up = finding.fingerprint in verdict.piling
            found.shares.append(share)


def older_variables(found: Blame) -> None:
    """A variable claims the buffer that replaced its own, and is charged with the difference."""
    gains: list[tuple[Entry, str, int]] = []
    for entry, later in found.run.watch.changed():
        for device, ledger in found.ledgers.items() if later.handle else ():
            was = sum(buffer.nbytes for buffer in entry.buffers if buffer.key in ledger.movement.lost)
            if nbytes := ledger.claim(buffer.key for buffer in later.buffers):
                ledger.credit -= min(was, nbytes, ledger.credit)
                if (gain := nbytes - sum(buffer.nbytes for buffer in entry.buffers)) > 0:
                    gains.append((later, device, gain))
    _name_older(found, gains, "variable")


def older_tensors(found: Blame) -> None:
    """An older tensor keeps a mirror on each device that has used it. That is growth only if it goes on."""
    gains: list[tuple[Entry, str, int]] = []
    for _, later in found.run.watch.changed():
        claimed = found.claim({buffer.key for buffer in later.buffers}, passes=found.earlier.alone)
        gains += [(later, *gain) for gain in claimed.items() if not found.earlier.alone]
    _name_older(found, gains, "tensor")


def _name_older(found: Blame, gains: list[tuple[Entry, str, int]], sort: str) -> None:
    owners = Objects(entry.owner() for entry, _, _ in gains)
    amounts = {
        id(entry.owner()): buffer_holders.Gain(device, nbytes, sum(buffer.nbytes for buffer in entry.buffers))
        for entry, device, nbytes in gains
    }
    for finding, ignored in buffer_holders.older_holders(
        found.run.survivors.holder_search, owners, amounts, sort
    ):
        found.shares.append(Share(finding, ignored, Counter(dict(finding.devices))))


def exempt(found: Blame) -> None:
    """What the test returns or binds claims its buffers, and so does what an import made."""
    survivors = found.run.survivors
    keys = found.run.watch.keys_of(survivors.verdict().exempt.alive())
    for ledger in found.ledgers.values() if found.earlier.alone or found.earlier.exempt_piles_up else ():
        ledger.doubt_shared(keys)
    found.claim(keys | found.run.watch.keys_of(survivors.holder_search.excluded.alive()), passes=True)


def held_by_views(found: Blame) -> None:
    """NumPy views and DLPack capsules claim the native buffers that they keep. It searches the heap."""
    ledgers = {device: found.ledgers[device] for device in found.exceeding() if found.rest(device)}
    if not ledgers:
        return
    earlier, own = found.earlier, set()

    def claim(borrowed: views.BorrowedBuffer, is_exempt: bool) -> int:
        if (ledger := ledgers.get(borrowed.device)) is None or borrowed.address in found.views_seen:
            return 0
        found.views_seen.add(borrowed.address)
        if is_exempt and not earlier.alone:  # as a rule it has replaced the last run's, and gained nothing
            own.add(borrowed)
            return 0
        if (nbytes := ledger.claim_native(borrowed.address)) or ledger.movement.change.exact:
            return nbytes
        if ledger.movement.was_empty or (earlier.views is not None and borrowed.address not in earlier.views):
            return ledger.claim_unlisted(borrowed.nbytes)
        found.exempt_views[borrowed.device] += 2 * borrowed.nbytes * is_exempt
        return 0

    for finding, ignored in buffer_holders.view_holders(found.run.survivors.holder_search, claim):
        found.shares.append(Share(finding, ignored, Counter(dict(finding.devices))))
    for borrowed in own if len(own) > 1 else ():
        found.exempt_views[borrowed.device] += 2 * borrowed.nbytes


def the_rest(found: Blame) -> None:
    """The allocator is charged with what is left, unless graphs, resources or rounding could account for it."""
    for device in found.exceeding():
        ledger, rest = found.ledgers[device], found.rest(device)
        doubts = ledger.doubts(alone=found.earlier.alone)
        doubts += Counter({"a view that the test returns or binds": found.exempt_views[device]})
        if found.earlier.alone and rest and found.run.watch.first_calls.made_kernels():
            doubts += Counter(
                {"the constants of a tf.function that ran for the first time": _scalar_bytes(ledger)}
            )
        room = sum(amount for amount, _ in _native_room(found, ledger)) + doubts.total() if rest else 0
        places = ", or to ".join([*(place for _, place in _native_room(found, ledger)), *doubts])
        if rest > room and found.kept(device) + rest - room > found.options.tolerance:
            bound = f"At most {format_size(room)} of it can belong to {places}." if room else ""
            _charge_allocator(found, ledger, rest, bound)
        elif rest and not (_give_to_survivor(found, ledger, rest) or found.kept(device)):
            advice = (
                f"Use {_RUN_AGAIN}."
                if found.earlier.alone and doubts
                else "Let go of such objects, or warm up."
            )
            found.doubts.append(
                f"{format_size(rest)} on {device} may belong to {places}. {ledger.describe()} {advice}"
            )


def hidden_by_drops(found: Blame) -> None:
    """In a single run, older bytes that were freed can cover up a leak."""
    if (
        not found.earlier.alone
        or found.doubts
        or any(share.fails for share in found.shares if not share.finding.chain)
    ):
        return
    for device, ledger in found.ledgers.items():
        piled = sum(share.nbytes[device] for share in found.shares if share.fails and share.can_pile_up)
        if found.kept(device) <= found.options.tolerance < max(piled, _most_hidden(ledger)):
            found.doubts.append(
                f"Older bytes on {device} were freed during the check, which hides whether it grew. "
                f"{ledger.describe()} Free them before the check, or use {_RUN_AGAIN}."
            )


def _most_hidden(ledger: Ledger) -> float:
    """Return how large a native leak can be, if it only took the place of older native bytes."""
    movement = ledger.movement
    dip = max(0, movement.dip - sum(buffer.chunk for buffer in movement.lost.values()))
    if movement.change.exact:
        if not (dip or ledger.sizes()[1] or ledger.native < ledger.new_native):
            return math.inf if movement.lost_a_resource and not ledger.new_native else 0
        # A new allocation at the address of a freed one is not listed, but the level shows it.
        return max(ledger.new_native, movement.change.chunks - _python_chunks(ledger) + dip)
    if ledger.native + dip < 0 or (movement.lost_a_resource and ledger.native <= 0):
        return math.inf
    return ledger.native + dip if dip else 0


def _python_chunks(ledger: Ledger) -> int:
    gained, lost = ledger.movement.gained.values(), ledger.movement.lost.values()
    return sum(buffer.chunk for buffer in gained) - sum(buffer.chunk for buffer in lost)


STEPS = (new_objects, older_variables, older_tensors, exempt)
"""These are cheap, and often show that nothing fails."""
LAST_STEPS = (held_by_views, the_rest, hidden_by_drops)


def _native_room(found: Blame, ledger: Ledger) -> Iterator[tuple[float, str]]:
    """Yield how much the survivors may hold where Python cannot count it, and where that is."""
    verdict, holders = found.run.survivors.verdict(), [share for share in found.shares if share.can_hold_more]
    is_small = _are_scalars(ledger)
    if holders:
        # A holder that fails does so whatever it is charged, so its graphs need not be read.
        is_open = is_small or any(share.fails for share in holders)
        names = ", ".join(share.finding.holder for share in holders[:_HOLDERS_SHOWN])
        most = math.inf if is_open else buffers.most_besides(verdict.judged.alive())
        yield most, f"a graph, dataset or table held by {names}"
    if (found.earlier.alone or found.earlier.exempt_piles_up) and buffers.can_hold_more(
        verdict.exempt.alive()
    ):
        most = math.inf if is_small else buffers.most_besides(verdict.exempt.alive())
        yield most, "a dataset, graph or table that the test returns or binds"


def _are_scalars(ledger: Ledger) -> bool:
    return ledger.movement.change.exact and all(size <= CHUNK for size in ledger.sizes()[0])


def _scalar_bytes(ledger: Ledger) -> int:
    """Return the bytes of the new scalars and shapes. The public reader cannot list them."""
    if not ledger.movement.change.exact:
        return _MOST_SCALARS * CHUNK
    return sum(size * count for size, count in ledger.sizes()[0].items() if size <= CHUNK)


def _charge_allocator(found: Blame, ledger: Ledger, rest: int, bound: str) -> None:
    device = ledger.device
    holder = f"<allocator of {device}>"
    notes = [ledger.describe(), *filter(None, [bound])]
    if found.views_seen and found.earlier.views is None and not ledger.movement.change.exact:
        notes.append(
            "A view or capsule of unknown age keeps a buffer there; the decorator can give its chain."
        )
    hint = hints.REPLACED * bool(ledger.sizes()[1]) + hints.ALLOCATOR
    finding = Finding("growth", holder, fingerprint_of(holder), nbytes=rest, devices=((device, rest),))
    share = Share(
        replace(finding, retained=rest, hint=hint, notes=tuple(notes)), nbytes=Counter({device: rest})
    )
    share.ignored = found.options.ignores(finding.fingerprint, holder)
    found.shares.append(share)
    found.stranded[device] += rest * share.fails
    ledger.native -= rest


def _give_to_survivor(found: Blame, ledger: Ledger, rest: int) -> bool:
    """Charge the likeliest holder of a graph, dataset or resource. Return whether that accounts for the bytes."""
    holders = [share for share in found.shares if share.can_hold_more]
    if not (growing := [share for share in holders if share.finding.kind != "first-use"]):
        is_first_trace = any(share.has_graph for share in holders)
        return is_first_trace and _are_scalars(ledger)  # the scalars and shapes in its kernels
    share, device = min(growing, key=lambda share: not share.fails), ledger.device
    share.nbytes[device] += rest
    ledger.native -= rest
    if (share.finding.retained or 0) < share.nbytes.total():
        share.finding = replace(share.finding, retained=share.nbytes.total(), is_estimate=True)
    if not (found.options.tensors and (not share.fails or "leak" in found.options.fail_on)):
        note = f"It probably holds {format_size(rest)} on {device} natively. {ledger.describe()}"
        share.finding = replace(
            share.finding,
            nbytes=share.nbytes.total(),
            devices=tuple(sorted(share.nbytes.items())),
            notes=(*share.finding.notes, note),
        )
    return True
