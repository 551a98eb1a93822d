"""What an allocator holds at one moment, and the change between two such moments."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

CHUNK = 256
"""TensorFlow's pooling allocator hands out multiples of this many bytes."""
MAX_PADDING = 128 * 2**20
"""It serves a request from a chunk of up to twice the size, but never adds more than this."""

Allocation = tuple[int, int]
"""An address, and the bytes that were asked for there."""


class MemoryMap(Protocol):
    """The live allocations of one allocator at one moment."""

    @property
    def requested(self) -> int: ...
    def minus(self, other: Any, /) -> list[Allocation]: ...


class Reading(NamedTuple):
    """What an allocator holds."""

    in_use: int
    """The public figure, which counts whole chunks."""
    map: MemoryMap | None = None
    """Every live allocation, if the exact reader took the reading."""


@dataclass
class Change:
    """The difference between two readings. Only an exact one lists allocations."""

    nbytes: int = 0
    exact: bool = True
    made: list[Allocation] = field(default_factory=list)
    freed: list[Allocation] = field(default_factory=list)
    chunks: int = 0
    """The change of the public figure."""

    @classmethod
    def between(cls, before: Reading | None, after: Reading) -> "Change":
        """A `before` of None is an allocator that did not exist yet."""
        chunks = after.in_use - (before.in_use if before else 0)
        if after.map is None or (before is not None and before.map is None):
            return cls(chunks, exact=False, chunks=chunks)
        old = type(after.map)() if before is None or before.map is None else before.map
        return cls(
            after.map.requested - old.requested, True, after.map.minus(old), old.minus(after.map), chunks
        )

    def __add__(self, later: "Change") -> "Change":
        made, freed = Counter(self.made + later.made), Counter(self.freed + later.freed)
        return Change(
            self.nbytes + later.nbytes,
            self.exact and later.exact,
            sorted((made - freed).elements()),
            sorted((freed - made).elements()),
            self.chunks + later.chunks,
        )

    def forget(self, later: "Change", known: int) -> None:
        """Take out the gains that `later` freed. They include `known` bytes of tensors that have died."""
        if not (self.exact and later.exact):
            self.exact = False
            self.nbytes -= max(known, min(self.nbytes, -later.nbytes))
            return
        more = Counter(size for _, size in self.made) - Counter(size for _, size in self.freed)
        gone, kept = set(later.freed), []
        for address, size in self.made:
            if (address, size) in gone and more[size] > 0:
                more[size] -= 1
                self.nbytes -= size
            else:
                kept.append((address, size))
        self.made = kept


BufferKey = tuple[str, int, int]


class Buffer(NamedTuple):
    """An allocation that a tensor or variable holds."""

    allocator: str
    address: int
    serial: int
    """Tells it from an earlier allocation at the same address."""
    nbytes: int
    chunk: int
    references: int = 0
    """0 if unknown."""
    is_guess: bool = False
    """Then its size comes from a shape, its `allocator` is a device's name and its `address` an object's id."""

    @property
    def key(self) -> BufferKey:
        return self[:3]


@dataclass
class Movement:
    """All that is known of what happened on one device during one run of a test."""

    device: str
    change: Change
    rounds: bool = False
    """Whether `change` counts whole chunks."""
    was_empty: bool = False
    gained: dict[BufferKey, Buffer] = field(default_factory=dict)
    """The buffers that Python objects hold now, and none of them held before."""
    lost: dict[BufferKey, Buffer] = field(default_factory=dict)
    """Those that their holders have let go of. One that was handed on to a new object is `gained` too."""
    shared: set[BufferKey] = field(default_factory=set)
    """Those of `gained` that something besides tensors and variables may hold too."""
    replaceable: int = 0
    """The older bytes in native resources that the test could reach, and so replace."""
    unseen_mirrors: int = 0
    """How much tensors of other devices may keep here, where TensorFlow cannot be asked."""
    dip: int = 0
    """How far below its starting level the device was after the test had emptied the kernel cache."""
    lost_a_resource: bool = False
    """Whether an older table, queue, dataset or iterator has died."""


def in_chunks(nbytes: int) -> int:
    return -(-nbytes // CHUNK) * CHUNK
