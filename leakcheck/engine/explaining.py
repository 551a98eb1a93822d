"""Shares out the growth of each device among those who hold it, and says what to make of the rest."""

import math
from collections import Counter
from dataclasses import replace

from leakcheck.engine import buffer_holders
from leakcheck.engine.ledger import CHUNK, Ledger
from leakcheck.engine.options import Options
from leakcheck.engine.survey import Survey
from leakcheck.heap.own import Own
from leakcheck.report import Finding, fingerprint_of
from leakcheck.sizes import format_size
from leakcheck.tf.memory import resizable, views
from leakcheck.tf.memory.footprints import Footprint, footprints, most_besides
from leakcheck.tf.memory.names import allocator_name
from leakcheck.tf.memory.reading import Change

_CAUSES = (
    "No Python object holds these bytes. Likely causes: a dropped hash table or TextVectorization layer "
    "(build it once, or give the table experimental_is_anonymous=True), a queue that is filled and not "
    "drained, a resource with a shared_name, an open Session, or a buffer lent to another library."
)
_HOLDERS_SHOWN = 3
_REPLACED = "A buffer was replaced by a larger one, as when a variable, table or TensorArray grows in place. "


class Explanation(Own):
    """Survivors claim their bytes when it is made. That searches the heap only if one may be a leak."""

    def __init__(self, survey: Survey, options: Options, changes: dict[str, Change]) -> None:
        self.ledgers = {device: Ledger(device, change) for device, change in changes.items()}
        self.views_seen: set[int] = set()
        self._survey = survey
        self._options = options
        self._doubts: list[str] = []
        self._unknown_views: dict[str, str] = {}
        verdict = survey.verdict()
        exempt, judged = footprints(verdict.exempt.alive()), footprints(verdict.judged.alive())
        self._exempt_has_more, self._judged_has_more = exempt.has_more, judged.has_more
        self._held = [buffer_holders.Held(finding) for finding in verdict.findings]
        self._held += [buffer_holders.Held(finding, ignored=True) for finding in verdict.excused]
        self._survivors = len(self._held)
        self._may_be_slices: set[str] = set()
        self._charged = Counter[str]()  # the bytes of the holders that fail
        self._explained: set[str] = set()  # the devices on which survivors hold some of the growth
        for device, ledger in self.ledgers.items():
            claimed = ledger.claim(judged.known)
            self._claim_exempt(ledger, exempt.known)
            leaked = sum(_bytes_on(device, f) for f in verdict.findings if f.kind == "leak")
            is_all_leaks = all(held.finding.kind == "leak" and not held.ignored for held in self._held)
            self._charged[device] = claimed if is_all_leaks else min(claimed, leaked)
            if claimed or self._judged_has_more:
                self._explained.add(device)

    def _claim_exempt(self, ledger: Ledger, exempt: list[Footprint]) -> None:
        # Off the CPU there is no address to show that a slice keeps a larger buffer.
        nominal = sum(f.nbytes for f in exempt if f.device == ledger.device)
        if ledger.claim(exempt) < nominal and not ledger.device.startswith("CPU"):
            self._may_be_slices.add(ledger.device)

    def charged(self, device: str) -> int:
        """Return the bytes that fail, as far as is known."""
        return self._charged[device] + self._rest(device)

    def _rest(self, device: str) -> int:
        ledger = self.ledgers[device]
        return 0 if 0 < ledger.left <= ledger.slack else ledger.left

    def is_acceptable(self) -> bool:
        return all(self.charged(device) <= self._options.tolerance for device in self.ledgers)

    def find_variables(self, resized: list[resizable.Size]) -> None:
        """Name variables that grew: `resized`, or else those whose buffers are among the new allocations."""
        grown = [size for size in resized if size.device in self.ledgers and size.nbytes > 0]
        for size in grown:
            self.ledgers[size.device].left -= size.nbytes
        if any(ledger.left > 0 and +ledger.fewer for ledger in self.ledgers.values()):
            for size in resizable.sizes().values():
                if size.device in self.ledgers and (
                    gain := self.ledgers[size.device].claim_resize(size.nbytes)
                ):
                    grown.append(size._replace(nbytes=gain))
        if grown:
            self._add(*buffer_holders.variable_holders(self._survey.tracer, grown))

    def find_views(self, older: set[int] | None) -> None:
        """Name views and capsules. Without exact addresses, only `older` can tell which of them are new."""
        if not any(self._rest(device) > 0 for device in self.ledgers):
            return
        found = buffer_holders.live_views(self._survey.tracer)
        pins = (views.pin_of(found.forest.objects[node]) for node in found.targets)
        self.views_seen = {pin.address for pin in pins if pin and pin.device in self.ledgers}

        def is_new(pin: views.Pin) -> bool:
            if self.ledgers[pin.device].exact:
                return self.ledgers[pin.device].is_new(pin.address)
            if older is None:
                self._unknown_views[pin.device] = pin.sort
            return older is not None and pin.address not in older

        self._add(*buffer_holders.view_holders(found, self.ledgers, is_new))

    def _add(self, *found: buffer_holders.Held) -> None:
        for held in found:
            if held.finding.kind != "exempt":
                self._held.append(held)
            if held.finding.kind == "growth" and not held.ignored:
                self._charged.update(dict(held.finding.devices))

    def conclude(self, rounding: dict[str, int]) -> tuple[list[Finding], list[Finding], list[str]]:
        """Return the findings, the excused findings and the doubts.

        `rounding` is how much of each device's growth may be no more than a change of chunks.
        """
        for device in self.ledgers:
            if self._rest(device) > 0 and self.charged(device) > self._options.tolerance:
                self._place_rest(device, rounding.get(device, 0))
        failing = {device for device in self.ledgers if self._failing(device) > self._options.tolerance}
        findings: list[Finding] = []
        excused: list[Finding] = []
        for index, (finding, ignored) in enumerate(self._held):
            devices = {device for device in self.ledgers if _bytes_on(device, finding)}
            if index < self._survivors:
                devices = self._explained & (devices or self._explained)
            if ignored or finding.kind not in ("leak", "growth"):
                (excused if ignored else findings).extend([finding] if devices else [])
            elif devices & failing:
                findings.append(self._as_growth(finding, devices & failing))
        return findings, excused, self._doubts

    def _failing(self, device: str) -> int:
        return self._charged[device] + min(0, self.ledgers[device].left)

    def _as_growth(self, finding: Finding, devices: set[str]) -> Finding:
        """A survivor that the check of tensors fails too is reported once, as that check words it."""
        if finding.kind == "leak" and self._options.tensors and "leak" in self._options.fail_on:
            return finding
        amounts = {
            device: min(_bytes_on(device, finding), self._failing(device)) for device in sorted(devices)
        }
        if not any(amounts.values()):  # it keeps nothing but handles
            amounts = {device: self._failing(device) for device in amounts}
        return replace(finding, kind="growth", nbytes=sum(amounts.values()), devices=tuple(amounts.items()))

    def _place_rest(self, device: str, rounding: int) -> None:
        ledger, rest = self.ledgers[device], self._rest(device)
        amount = f"{format_size(rest)} on {device}"
        if rest <= rounding:
            if not self._charged[device]:
                self._doubts.append(
                    f"The public figure grew by {amount}, which in a single run could be chunk rounding: "
                    f"{format_size(rounding)} was in use before, and replacing a buffer can double its chunk. "
                    "Use the decorator, which can run the test again, or the exact reader: see "
                    "`python -m leakcheck doctor`."
                )
            return
        room = self._native_room(ledger)
        if self._charged[device] + rest - room > self._options.tolerance and rest > room:
            self._charge_allocator(ledger, rest, room)
        elif self._judged_has_more and (
            self._give_to_survivor(device, rest) or self._are_first_constants(ledger)
        ):
            return
        else:
            self._doubts.append(
                f"{amount} may belong to {self._native_holders(device)}. {ledger.describe()} "
                "Let go of such objects before the check ends, or warm up."
            )

    def _native_room(self, ledger: Ledger) -> float:
        """Return how much of the rest the survivors may hold where Python cannot count it."""
        if ledger.device in self._may_be_slices:
            return math.inf
        if not (self._judged_has_more or self._exempt_has_more):
            return 0
        if _are_scalars(ledger) or (self._judged_has_more and any(map(_fails_natively, self._held))):
            return math.inf
        verdict = self._survey.verdict()
        return most_besides(verdict.judged.alive()) + most_besides(verdict.exempt.alive())

    def _native_holders(self, device: str) -> str:
        places = []
        if self._judged_has_more:
            findings = [held.finding for held in self._held[: self._survivors]]
            holders = [finding.holder for finding in [*filter(_has_more, findings)] or findings]
            places.append(f"a graph, dataset or table held by {', '.join(holders[:_HOLDERS_SHOWN])}")
        if self._exempt_has_more or device in self._may_be_slices:
            places.append("a dataset, graph, table or slice that the test returns or binds")
        return ", or to ".join(places)

    def _charge_allocator(self, ledger: Ledger, rest: int, room: float) -> None:
        device = ledger.device
        holder = f"<allocator of {device}>"
        notes = [ledger.describe()]
        if room:
            notes.append(
                f"At most {format_size(int(room))} of it can belong to {self._native_holders(device)}."
            )
        if sort := self._unknown_views.get(device):
            notes.append(f"A {sort} of unknown age keeps a buffer there; the decorator can give its chain.")
        hint = _REPLACED * bool(+ledger.fewer) + _CAUSES
        finding = Finding("growth", holder, fingerprint_of(holder), hint=hint, notes=tuple(notes))
        finding = replace(finding, nbytes=rest, devices=((device, rest),))
        self._add(buffer_holders.Held(finding, self._options.ignores(finding.fingerprint, holder)))

    def _are_first_constants(self, ledger: Ledger) -> bool:
        """Whether the rest can be the scalars and shapes in the kernels of a first trace."""
        traced = any(f.kind == "first-use" and "graph" in dict(f.objects) for f, _ in self._held)
        return traced and _are_scalars(ledger)

    def _give_to_survivor(self, device: str, rest: int) -> bool:
        """Graphs, datasets and resources hold bytes that Python cannot count. Charge the likeliest holder."""
        candidates = [
            (held.ignored or held.finding.kind != "leak", index)
            for index, held in enumerate(self._held[: self._survivors])
            if held.finding.kind != "first-use"
        ]
        if not candidates:
            return False
        is_accepted, index = min(candidates, key=lambda c: (not _has_more(self._held[c[1]].finding), c))
        (finding, ignored), ledger = self._held[index], self.ledgers[device]
        if not is_accepted:
            self._charged[device] += rest
        if not (self._options.tensors and (is_accepted or "leak" in self._options.fail_on)):
            devices = Counter(dict(finding.devices)) + Counter({device: rest})
            note = f"It probably holds {format_size(rest)} on {device} natively. {ledger.describe()}"
            finding = replace(finding, nbytes=devices.total(), devices=tuple(sorted(devices.items())))
            self._held[index] = buffer_holders.Held(replace(finding, notes=(*finding.notes, note)), ignored)
        return True


def _are_scalars(ledger: Ledger) -> bool:
    return ledger.exact and all(size <= CHUNK for size in +ledger.more)


def _fails_natively(held: buffer_holders.Held) -> bool:
    """Such a holder fails whatever it is charged, so its graphs need not be read."""
    return held.finding.kind == "leak" and not held.ignored and _has_more(held.finding)


def _has_more(finding: Finding) -> bool:
    return not finding.nbytes or "graph" in dict(finding.objects)


def _bytes_on(device: str, finding: Finding) -> int:
    return sum(nbytes for name, nbytes in finding.devices if allocator_name(name) == device)
