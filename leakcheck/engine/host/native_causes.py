"""Shares out the recorded blocks that no Python object claims, by what they are for."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from leakcheck import tf
from leakcheck.engine.host.python_holders import PythonHolder
from leakcheck.meters.hooks import Recording, paused
from leakcheck.reports.model import Finding, Kind, fingerprint_of
from leakcheck.tf.host import Cause, cause_of

_MAX_LINES = 5
_GRAPH_SLACK = 2  # a graph's size is known within this factor


class Origin(NamedTuple):
    """What blocks are for, and where they were made. Many stacks have the same."""

    cause: Cause
    line: str
    function: str


@dataclass
class NativeCause:
    """The bytes of one cause."""

    cause: Cause
    origins: Counter[Origin] = field(default_factory=Counter)
    beside: Counter[str] = field(default_factory=Counter)
    """The bytes of the tensors and graphs that go with it, by their own name."""

    @property
    def nbytes(self) -> int:
        return self.origins.total() + self.beside.total()

    @property
    def can_fail(self) -> bool:
        return self.cause.role not in ("drip", "pool") and not self.cause.bound

    def finding(self, retained: int | None = None, *, is_estimate: bool = False) -> Finding:
        """It gives the op, the lines and the way out of its largest part."""
        (cause, _, function), _ = self.origins.most_common(1)[0]
        lines = Counter[str]()
        for origin, nbytes in self.origins.items():
            lines[origin.line] += nbytes * bool(origin.line)
        notes = [f"Most of it was allocated in {function}()."] if function.isidentifier() else []
        kind: Kind = "growth" if self.can_fail else "live"
        return Finding(
            kind,
            cause.holder,
            fingerprint_of(cause.holder),
            nbytes=self.nbytes,
            hint=cause.hint,
            notes=(*notes, *filter(None, [cause.bound])),
            sites=tuple((tf.relative(line), 1) for line, _ in (+lines).most_common(_MAX_LINES)),
            retained=self.nbytes if retained is None else retained,
            is_estimate=is_estimate,
        )


class Origins:
    """Names the sites of one recording, each once."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._known: dict[int, Origin] = {}

    def of(self, site_id: int) -> Origin:
        if (origin := self._known.get(site_id)) is None:
            with paused():
                site = self._recording.site(site_id)
                origin = self._known[site_id] = Origin(cause_of(site), site.line, site.function)
        return origin

    def totals(self, by_site: Iterable[tuple[int, int]]) -> Counter[Origin]:
        totals = Counter[Origin]()
        for site, nbytes in by_site:
            totals[self.of(site)] += nbytes
        return totals

    def give_to_holders(
        self, amounts: Counter[Origin], holders: Iterable[tuple[PythonHolder, int]]
    ) -> Counter[str]:
        """Take out of `amounts` what these holders, with their gains, keep through native code.

        Return what each has besides its gain. A stack says who made a block, so this goes by its line and sort.
        """
        more = Counter[str]()
        for holder, gain in sorted(holders, key=lambda pair: -pair[1]):
            lines = {self.of(site).line for site in holder.by_site}
            for origin in list(amounts) if holder.is_opaque else ():
                if origin.cause.role == "native" and origin.line in lines:
                    more[holder.finding.holder] += max(amounts.pop(origin), 0)
            give_to_objects(amounts, gain, has_graphs=holder.has_graphs)
        return more


def give_to_objects(amounts: Counter[Origin], nbytes: int, *, has_graphs: bool = False) -> None:
    """Take out of `amounts` the blocks of the sorts that `nbytes` of Python objects, tensors and graphs consist of."""
    room = {False: _GRAPH_SLACK * nbytes, True: _GRAPH_SLACK * nbytes * has_graphs}
    for origin, amount in (+amounts).most_common():
        if origin.cause.goes_with_graphs or origin.cause.is_of_objects:
            taken = min(amount, room[is_cache := origin.cause.role == "cache"])
            amounts[origin], room[is_cache] = amount - taken, room[is_cache] - taken


def by_cause(amounts: Mapping[Origin, int]) -> list[NativeCause]:
    """Return the causes that have bytes, largest first. Tensors and graphs beside a larger cache are its own."""
    causes: dict[str, NativeCause] = {}
    for origin, nbytes in amounts.items():
        if nbytes > 0:
            causes.setdefault(origin.cause.holder, NativeCause(origin.cause)).origins[origin] = nbytes
    caches = [each for each in causes.values() if each.cause.role == "cache" and each.can_fail]
    if main := max(caches, key=lambda each: each.nbytes, default=None):
        for each in list(causes.values()):
            if each.cause.role in ("tensor", "graph") and each.nbytes < main.nbytes:
                main.beside[each.cause.holder] = causes.pop(each.cause.holder).nbytes
    return sorted(causes.values(), key=lambda each: (-each.nbytes, each.cause.holder))
