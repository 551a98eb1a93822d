"""What one weighing found out about one Python holder."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from leakcheck.engine.holders.bounds import Bound
from leakcheck.reports.model import Finding

Owner = Literal["user", "package", "runtime"]
"""Whose holder it is. The runtime is Python, native code, the frameworks and the packages that they use."""

BULK_BLOCK = 2**16
"""A block of this size is an array, an image or a text. The caches of libraries consist of smaller ones."""
MUCH_BULK = 2**20


@dataclass
class PythonHolder:
    """What one holder has, as plain data. The finding has the kind that it would have if the holder kept growing."""

    finding: Finding
    nbytes: int
    gain: int
    """Since the earlier image. With none it is the bytes in recorded blocks, and with none of those it is `nbytes`."""
    fresh: int
    """The part of `nbytes` that is in new objects."""
    is_new: bool
    """Whether the holder itself is, so that it may have replaced another."""
    is_exempt: bool
    is_ignored: bool
    owner: Owner
    """It is the user's if an object of the user's lies on its chain."""
    has_graphs: bool
    is_opaque: bool
    """Whether its objects may keep native memory that cannot be weighed."""
    addresses: set[int]
    bound: Bound | None = None
    """Its finding is then `live`, unless the bytes are known to lie in an older item."""
    gain_in_older: int = 0
    """The part of `gain` that lies in the items which its bounded container already had."""
    sharers: tuple[Finding, ...] = ()
    """If it is bounded or ignored, the other collections that keep its newest objects."""
    array_bytes: int = 0
    """The size of the array at the end of its chain, if that is one."""
    by_site: Counter[int] = field(default_factory=Counter)
    by_label: Counter[int] = field(default_factory=Counter)
    """The bytes of the recorded blocks that its objects claim."""
    bulk: int = 0
    """The part of those that is in large blocks."""

    @property
    def is_cache(self) -> bool:
        """Whether it is of a sort that fills by itself when a program first uses it."""
        return self.owner == "runtime" and not self._has_data

    @property
    def _has_data(self) -> bool:
        return self.bulk >= MUCH_BULK and not self.has_graphs

    def add(self, namesake: "PythonHolder") -> None:
        self.nbytes += namesake.nbytes
        self.gain += namesake.gain
        self.fresh += namesake.fresh
        self.addresses |= namesake.addresses

    def blamed_on(self, sharer: Finding) -> "PythonHolder":
        """Return one of its `sharers` as the holder of its bytes."""
        own = self.finding
        finding = replace(
            sharer,
            nbytes=own.nbytes,
            retained=own.retained,
            is_estimate=True,
            other_holders=(own.chain.line,),
        )
        return replace(self, finding=finding, bound=None, is_ignored=False, sharers=())

    def after_one_run(self) -> Finding:
        """Return its finding where nothing shows whether it goes on growing.

        A library's is then no leak, unless it was handed large data to keep, as `atexit` or pyplot can be.
        """
        if self.sharers:
            return self.blamed_on(self.sharers[0]).after_one_run()
        finding = replace(self.finding, nbytes=min(self.gain, self.fresh))
        if finding.kind == "first-use" or (finding.kind == "leak" and self.is_cache):
            return replace(finding, kind="first-use", hint="")
        is_librarys = finding.kind == "leak" and self.owner != "user" and not self._has_data
        return replace(finding, kind="library") if is_librarys else finding
