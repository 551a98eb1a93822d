"""One device's bytes over one run: what Python objects gained, what they let go of, and the rest."""

import bisect
from collections import Counter
from collections.abc import Collection, Iterable

from leakcheck.meters.reading import MAX_PADDING, Buffer, BufferKey, Movement, in_chunks
from leakcheck.reports.render.numbers import format_count
from leakcheck.sizes import format_size

_SIZES_SHOWN = 6

_LET_GO = "an older tensor that the test let go of, and may have handed to native code"
_SHARED = "a tensor that the test returns or binds, which something else may hold too"
_ROUNDING = "the allocator's rounding of a buffer that was replaced"
_MIRRORS = "copies of other devices' tensors, which cannot be seen with this TensorFlow"


class Ledger:
    """Holders claim the buffers that Python objects gained, each once. `native` is the change besides those.

    Buffers count as many bytes as were asked for, with either reader. `excused` are the buffers that earlier runs
    left with holders that pass, so freeing one makes up for no leak.
    """

    def __init__(self, movement: Movement, excused: Collection[BufferKey] = ()) -> None:
        self.movement = movement
        self.device = movement.device
        self.native = movement.change.nbytes
        self.credit = sum(buffer.nbytes for key, buffer in movement.lost.items() if key not in excused)
        """The bytes that Python objects let go of."""
        self._unclaimed = dict(movement.gained)
        self._made, self._freed = dict(movement.change.made), dict(movement.change.freed)
        self._doubtful: dict[int, str] = {}
        self._padding = 0
        for buffer in movement.lost.values():
            self._release(buffer, _LET_GO)
        for buffer in movement.gained.values():
            self._take(buffer)

    @property
    def unclaimed(self) -> int:
        return sum(buffer.nbytes for buffer in self._unclaimed.values())

    @property
    def growth(self) -> int:
        """The net change, without what has been claimed."""
        return self.native + self.unclaimed - self.credit

    @property
    def new_native(self) -> int:
        """The bytes of the new allocations that no Python object holds, as far as they are known."""
        return sum(self._made.values())

    @property
    def is_balanced(self) -> bool:
        """Whether the buffers of Python objects explain all that is seen, beyond doubt."""
        is_still = not (self.movement.change.exact and (self._made or self._freed))
        return self.native == 0 and is_still and not self.movement.shared

    def is_unclaimed(self, key: BufferKey) -> bool:
        return key in self._unclaimed

    def claim(self, keys: Iterable[BufferKey]) -> int:
        """Return the bytes of those of these buffers that were gained and that nobody has claimed yet."""
        return sum(self._unclaimed.pop(key).nbytes for key in keys if key in self._unclaimed)

    def doubt_shared(self, keys: Iterable[BufferKey]) -> None:
        """Count those of these buffers as native that something else holds too, and may go on holding."""
        for key in self.movement.shared.intersection(keys, self._unclaimed):
            self._release(self._unclaimed.pop(key), _SHARED)

    def claim_native(self, address: int) -> int:
        """Claim the new allocation around `address`, if one is known."""
        starts = sorted(self._made) if address not in self._made else [address]
        if not (index := bisect.bisect_right(starts, address)) or address >= (
            starts[index - 1] + self._made[starts[index - 1]]
        ):
            return 0
        nbytes = self._made.pop(starts[index - 1])
        self.native -= nbytes
        return nbytes

    def claim_unlisted(self, nbytes: int) -> int:
        """Claim for an allocation that the public reader cannot list."""
        nbytes = min(in_chunks(nbytes) if self.movement.rounds else nbytes, max(self.native, 0))
        self.native -= nbytes
        return nbytes

    def doubts(self, *, alone: bool) -> Counter[str]:
        """Return how much of `native` may be no leak, by cause. Over several runs most causes cancel out."""
        doubts = Counter({_MIRRORS: self.movement.unseen_mirrors})
        if alone:
            doubts[_ROUNDING] = self._padding + self.movement.replaceable
        for address, cause in self._doubtful.items():
            doubts[cause] += self._made.get(address, 0) * (alone or cause is _SHARED)
        return +doubts

    def sizes(self) -> tuple[Counter[int], Counter[int]]:
        """Return the native sizes that there are more of, and fewer of. An allocation that moved is in neither."""
        made, freed = Counter(self._made.values()), Counter(self._freed.values())
        return made - freed, freed - made

    def describe(self) -> str:
        """Return the sizes of the allocations that nobody has claimed."""
        if not self.movement.change.exact:
            return "The public reader cannot list allocations."
        more, fewer = self.sizes()
        freed = f" Freed meanwhile: {_listing(fewer)}." if fewer else ""
        return f"New allocations: {_listing(more or Counter(self._made.values()))}.{freed}"

    def _size(self, buffer: Buffer) -> int:
        if buffer.is_guess and self.movement.rounds:
            self._padding += min(buffer.chunk, MAX_PADDING)
        return buffer.chunk if self.movement.rounds else buffer.nbytes

    def _release(self, buffer: Buffer, doubt: str) -> None:
        """Unless it is seen to be freed, it counts as a new native allocation, which the public figure may refute."""
        self.native += (size := self._size(buffer))
        if not _remove(self._freed, buffer):
            self._made[buffer.address], self._doubtful[buffer.address] = size, doubt

    def _take(self, buffer: Buffer) -> None:
        self.native -= (size := self._size(buffer))
        if not _remove(self._made, buffer) and self.movement.change.exact:
            self._freed[buffer.address] = size  # native code had it, or had another at this address


def _remove(allocations: dict[int, int], buffer: Buffer) -> bool:
    address: int | None = buffer.address
    if buffer.is_guess and address not in allocations:
        address = next((start for start, size in allocations.items() if size == buffer.nbytes), None)
    if address is None or allocations.get(address) not in (buffer.nbytes, buffer.chunk):
        return False
    del allocations[address]
    return True


def _listing(sizes: Counter[int]) -> str:
    largest = sorted(sizes.items(), key=lambda pair: -pair[0] * pair[1])
    parts = [f"{count:,} of {format_size(size)}" for size, count in largest[:_SIZES_SHOWN]]
    if rest := sum(count for _, count in largest[_SIZES_SHOWN:]):
        parts.append(format_count(rest, "other"))
    return ", ".join(parts) or "none seen"
