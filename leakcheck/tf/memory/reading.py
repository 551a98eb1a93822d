"""What an allocator holds at one moment, and the change between two such moments."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from leakcheck.tf._device import MemoryMap

Allocation = tuple[int, int]
"""An address, and the bytes that were asked for there."""


class Reading(NamedTuple):
    in_use: int
    """The public figure, which counts whole chunks."""
    map: "MemoryMap | None" = None
    """Every live allocation, if the exact reader took the reading."""


@dataclass
class Change:
    """The difference between two readings. Only an exact one lists allocations."""

    nbytes: int = 0
    exact: bool = True
    made: list[Allocation] = field(default_factory=list)
    freed: list[Allocation] = field(default_factory=list)

    @classmethod
    def between(cls, before: Reading | None, after: Reading) -> "Change":
        """A `before` of None is an allocator that did not exist yet."""
        if after.map is None or (before is not None and before.map is None):
            return cls(after.in_use - (before.in_use if before else 0), exact=False)
        old = type(after.map)() if before is None or before.map is None else before.map
        return cls(after.map.requested - old.requested, True, after.map.minus(old), old.minus(after.map))

    def __add__(self, later: "Change") -> "Change":
        made, freed = Counter(self.made + later.made), Counter(self.freed + later.freed)
        return Change(
            self.nbytes + later.nbytes,
            self.exact and later.exact,
            sorted((made - freed).elements()),
            sorted((freed - made).elements()),
        )

    def sizes(self) -> tuple[Counter[int], Counter[int]]:
        """Return the sizes that there are more of, and fewer of. An allocation that moved is in neither."""
        made, freed = Counter(size for _, size in self.made), Counter(size for _, size in self.freed)
        return made - freed, freed - made

    def forget(self, later: "Change") -> None:
        """Take out the gains that `later` freed."""
        if not (self.exact and later.exact):
            self.exact = False
            self.nbytes -= max(0, min(self.nbytes, -later.nbytes))
            return
        more, gone, kept = self.sizes()[0], set(later.freed), []
        for address, size in self.made:
            if (address, size) in gone and more[size] > 0:
                more[size] -= 1
                self.nbytes -= size
            else:
                kept.append((address, size))
        self.made = kept
