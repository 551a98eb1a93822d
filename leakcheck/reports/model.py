"""What a check found, as frozen plain data. Nothing here refers to a live object.

Every string may hold users' text, raw. Whoever shows one escapes it.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

Kind = Literal["leak", "growth", "peak", "cycle", "library", "first-use", "state", "live"]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""The kinds of finding, most serious first."""

Axis = Literal["call", "step", "second", "test"]
"""What a quantity can be followed over."""

Trend = Literal["growing", "plateau", "flat", ""]
"""What a series does: it still rises at its end, it rose and then stopped, it never rose, or it was not judged."""

Unit = Literal["bytes", "objects"]

if TYPE_CHECKING:
    Reader = Literal["exact", "public"]
else:
    Reader = str  # it is only shown, so a saved report may name any

CENSUS = "this process"
"""The subject of a census."""

DEFAULT_FAIL_ON = frozenset({"leak", "growth"})

WORTH_SHOWING = 2**20
"""Beside something of unknown size, a size below this would mislead."""

_NOTICEABLE = 2**25  # a clean TensorFlow process drifts by up to this much, in thread stacks and arenas
_LARGE = 2**28  # this much matters, however much else is explained
_LARGE_PART = 0.1  # between the two, an account is good if it explains nine tenths

_COUNTER = re.compile(r"0x[0-9a-fA-F]+|(?<=-)[0-9]+")


def fingerprint_of(holder: str) -> str:
    """Return the short name of a holder that is the same across runs, machines and test order."""
    return hashlib.sha256(_COUNTER.sub("", holder).encode("utf-8", "backslashreplace")).hexdigest()[:8]


def also_held_by(chain_line: str) -> str:
    """Return the note that goes with one of a finding's `other_holders`."""
    return f"Also held by {chain_line}"


def printable(text: str) -> str:
    """Return `text` with newlines, terminal escapes and other control characters spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Link(NamedTuple):
    """One step of a chain."""

    edge: str
    """How the step is taken: "trainer.HISTORY", "[2]", ".kernel"."""
    target: str
    """What it arrives at: "list", "EagerTensor float32[64,64] on GPU:0"."""


class Chain(tuple[Link, ...]):
    """The steps from a root to an object. It prints as an indented tree."""

    __slots__ = ()

    @property
    def line(self) -> str:
        """The one-line form, which `ignore` patterns match: "trainer.HISTORY[2]['loss']"."""
        return "".join(link.edge for link in self)

    def __str__(self) -> str:
        edges = ["  " * min(depth, 12) + printable(link.edge) for depth, link in enumerate(self)]
        width = min(max([25, *map(len, edges)]), 60)
        rows = zip(edges, self, strict=True)
        return "\n".join(f"{edge:<{width}}  {printable(link.target)}".rstrip() for edge, link in rows)

    __repr__ = __str__


@dataclass(frozen=True)
class Rate:
    """How fast a holder grows."""

    per: Axis
    count: float = 0.0
    nbytes: float = 0.0


@dataclass(frozen=True)
class Trace:
    """What a `tf.function` was traced for."""

    arguments: str
    has_objects: bool = False
    """Whether some are shown by their type alone, so that different traces can look alike."""

    @property
    def note(self) -> str:
        return f"Traced for ({self.arguments})"


@dataclass(frozen=True)
class Finding:
    """Everything that one holder keeps."""

    kind: Kind
    holder: str
    """The module, global and attribute names of the holder: "trainer.HISTORY"."""
    fingerprint: str
    chain: Chain = Chain()  # noqa: RUF009  it is immutable
    """The way to the largest of the objects."""
    count: int = 0
    nbytes: int = 0
    objects: tuple[tuple[str, int], ...] = ()
    """`count` by sort of object: (("tensor", 3), ("graph", 1))."""
    devices: tuple[tuple[str, int], ...] = ()
    """`nbytes` by device: (("GPU:0", 49152),)."""
    hint: str = ""
    """The way out."""
    notes: tuple[str, ...] = ()
    """Further facts, a sentence each, such as a second holder of the same objects."""
    sites: tuple[tuple[str, int], ...] = ()
    """How many of the objects each "file:line" made, when creation sites are on."""
    tests: tuple[str, ...] = ()
    """The tests or fixtures behind the finding, in a report that covers several."""
    rate: Rate | None = None
    """How fast it grows, where it was followed over calls, steps or time."""
    traces: tuple[Trace, ...] = ()
    """The new traces of a long-lived `tf.function`."""
    other_holders: tuple[str, ...] = ()
    """The one-line chain of each other holder of the same objects."""
    is_appended: bool = False
    """Whether the holder is a sequence, which shows the leak of every test that adds to it."""
    excused_by: Literal["", "ignore", "baseline"] = ""
    retained: int | None = None
    """The bytes that letting go of the holder would give back, or None if that is unknown."""
    is_estimate: bool = False
    """Whether `retained` rests on a model of what native code keeps, or on sampled blocks.

    With no `retained`, it says that the size is unknown.
    """
    grows_at: int | None = None
    """The index in `chain` of the container that grew, which is the link to change."""
    length: int | None = None
    """How many items that container has."""
    branches: tuple[Chain, ...] = ()
    """The ways to other parts of the holder that have many of its bytes. Each starts as `chain` does."""
    aliases: tuple[str, ...] = ()
    """Other fingerprints that excuse it: those of the shorter names that its holder has in other checks."""
    by_test: tuple[tuple[str, int], ...] = ()
    """In a suite's account, the bytes that each test left with it, largest first."""
    process: str = ""
    """The worker that it was found in, or nothing for the main process."""
    is_registry: bool = False
    """Whether the holder of host memory is a library's, so that unrelated leaks can have its fingerprint."""

    @property
    def size(self) -> int:
        """What findings are ranked by."""
        return self.nbytes if self.retained is None else self.retained

    @property
    def has_unknown_size(self) -> bool:
        """Whether it was weighed in vain. A finding that nobody weighed has no `retained` either."""
        return self.retained is None and self.is_estimate

    @property
    def is_of_host(self) -> bool:
        """Whether its bytes are the process's heap, and no device's."""
        return self.nbytes > 0 and not self.devices


@dataclass(frozen=True)
class Unmeasured:
    """A check that could not measure."""

    subject: str
    reason: str


@dataclass(frozen=True)
class DeviceUsage:
    """What one device's allocator did during a check."""

    device: str
    reader: Reader
    growth: int = 0
    peak: int | None = None
    limit: int | None = None


@dataclass(frozen=True)
class Series:
    """A quantity over calls, steps, seconds or tests."""

    name: str
    unit: Unit
    axis: Axis
    points: tuple[tuple[float, float], ...]
    fingerprint: str = ""
    """The finding that it belongs to, if any."""
    trend: Trend = ""
    labels: tuple[str, ...] = ()
    """A name for each point, such as the test's, or nothing."""


@dataclass(frozen=True)
class Share:
    """The part of a process's growth that one holder or cause has."""

    name: str
    row: Literal["python", "cache", "native", "pool", "unexplained"]
    """Who has it: a Python holder, a native cache, other native code, an allocator, or nobody that can be named."""
    nbytes: int
    fingerprint: str = ""
    """The finding that tells more, if there is one."""
    levels: tuple[int, ...] = ()
    """Its bytes at each of the account's positions, or nothing if it is known only at the end."""
    note: str = ""
    """A sentence, such as the way out of a share that has no finding."""


@dataclass(frozen=True)
class Account:
    """What one process gained, and who has it. The shares add up to `end - start`, unless that is negative."""

    start: int
    peak: int
    end: int
    """Process memory: the resident bytes that no file backs."""
    axis: Axis
    process: str = ""
    """The worker, or nothing for the main process."""
    seconds: float = 0.0
    shares: tuple[Share, ...] = ()
    positions: tuple[float, ...] = ()
    levels: tuple[int, ...] = ()
    """Process memory at each position."""
    labels: tuple[str, ...] = ()
    """In a suite, the test that ended at each position."""
    largest_tests: tuple[tuple[str, int], ...] = ()
    """In a suite, the tests that added most, and how much."""
    heap_gained: int | None = None
    """How much more the allocators have handed out, where that was read."""
    rate: float = 0.0
    """Bytes a second, if it was still growing at the end."""
    available: int | None = None
    """How much more the machine or its container could give at the end."""

    @property
    def gained(self) -> int:
        return max(self.end - self.start, 0)

    @property
    def unexplained(self) -> int:
        if not self.shares:
            return self.gained
        return sum(share.nbytes for share in self.shares if share.row == "unexplained")

    @property
    def is_largely_unexplained(self) -> bool:
        """Whether so much is not explained that no report may call the run clean."""
        return self.unexplained >= min(max(_NOTICEABLE, _LARGE_PART * self.gained), _LARGE)


@dataclass(frozen=True)
class ReportData:
    """The result of one check, or of many merged. `leakcheck.Report` adds the ways to show and save it."""

    subject: str
    """The test, script or session that was checked."""
    findings: tuple[Finding, ...] = ()
    excused: tuple[Finding, ...] = ()
    """Findings that `ignore` or a baseline accepted."""
    unmeasured: tuple[Unmeasured, ...] = ()
    devices: tuple[DeviceUsage, ...] = ()
    series: tuple[Series, ...] = ()
    fail_on: frozenset[str] = DEFAULT_FAIL_ON
    checked: int = 1
    """How many checks were judged."""
    notes: tuple[str, ...] = ()
    """Facts about the whole run, a sentence each, such as how a script ended."""
    is_census: bool = False
    """Whether it lists what is alive and judges nothing."""
    accounts: tuple[Account, ...] = ()
    """One for each process of a run that was followed over time."""
    command: str = ""
    started: str = ""
    """The date and time, in ISO 8601."""
    seconds: float = 0.0
    is_partial: bool = False
    """Whether it was written while the run went on. If it is the last one, the run was killed."""
    running: tuple[str, ...] = ()
    """In a partial report, the tests that were running."""

    def accepting(
        self, accepts: Callable[[Finding], bool], by: Literal["ignore", "baseline"]
    ) -> "ReportData":
        """Return the report with the findings that `accepts` picks moved to `excused`."""
        kept, excused = [], list(self.excused)
        for finding in self.findings:
            if accepts(finding):
                excused.append(replace(finding, excused_by=by))
            else:
                kept.append(finding)
        return replace(self, findings=tuple(kept), excused=tuple(excused))

    @property
    def large_unexplained(self) -> int:
        """The bytes that are not explained in those accounts where they are too many to pass over."""
        return sum(account.unexplained for account in self.accounts if account.is_largely_unexplained)

    @property
    def failures(self) -> tuple[Finding, ...]:
        """The findings that fail. An exceeded peak limit always does."""
        return tuple(f for f in self.findings if f.kind in self.fail_on or f.kind == "peak")

    @property
    def failed(self) -> bool:
        return bool(self.failures) or (bool(self.unmeasured) and "unmeasured" in self.fail_on)
