"""One device's growth, from which holders claim their share."""

import bisect
from collections import Counter
from collections.abc import Iterable

from leakcheck.render.amounts import format_count
from leakcheck.sizes import format_size
from leakcheck.tf.memory.footprints import Footprint
from leakcheck.tf.memory.reading import Change

CHUNK = 256
_SIZES_SHOWN = 6


def in_chunks(nbytes: int) -> int:
    return -(-nbytes // CHUNK) * CHUNK


class Ledger:
    """A claim takes whole allocations, each once. Where they are unknown, it takes its nominal size."""

    def __init__(self, device: str, change: Change) -> None:
        self.device = device
        self.exact = change.exact
        self.left = change.nbytes
        """The bytes that nobody has claimed."""
        self.slack = 0
        """How much more the claims so far may have taken than they know."""
        self.more, self.fewer = change.sizes()
        self._made = change.made
        self._taken: set[int] = set()

    def claim(self, footprints: Iterable[Footprint]) -> int:
        """Return the bytes claimed. Those with an address go first, since the others have a choice."""
        mine = (footprint for footprint in footprints if footprint.device == self.device)
        return sum(map(self._claim, sorted(mine, key=lambda f: (not self.is_new(f.address), f.is_handle))))

    def is_new(self, address: int | None) -> bool:
        return self._allocation_at(address) is not None

    def claim_resize(self, nbytes: int) -> int:
        """Claim for a buffer that is now `nbytes` long, if it took the place of a smaller one."""
        was = max((size for size in +self.fewer if size < nbytes), default=None)
        if was is None or not self._take(nbytes):
            return 0
        self.fewer[was] -= 1
        self.left += was
        return nbytes - was

    def describe(self) -> str:
        """Return the sizes of the allocations that nobody has claimed."""
        if not self.exact:
            return "The public reader cannot list allocations."
        freed = f" Freed meanwhile: {_listing(self.fewer)}." if +self.fewer else ""
        return f"New allocations: {_listing(self.more)}.{freed}"

    def _claim(self, footprint: Footprint) -> int:
        if not self.exact:
            if footprint.address in self._taken:
                return 0
            self._taken.update(filter(None, [footprint.address]))
            nbytes = in_chunks(footprint.nbytes)
            self.left -= nbytes
            self.slack += nbytes - CHUNK
            return nbytes
        if allocation := self._allocation_at(footprint.address):
            address, size = allocation
            if address in self._taken:
                return 0
            self._taken.add(address)
            return self._take(size)
        if footprint.is_handle:
            sizes = (size for size in +self.more if footprint.nbytes // 4 <= size <= footprint.nbytes)
            return self._take(max(sizes, default=0))
        # Its address may be unknown, or be that of an equal buffer which the test freed.
        return self._take(footprint.nbytes)

    def _take(self, size: int) -> int:
        if self.more[size] <= 0:
            return 0
        self.more[size] -= 1
        self.left -= size
        return size

    def _allocation_at(self, address: int | None) -> tuple[int, int] | None:
        if address is None or (index := bisect.bisect_left(self._made, (address + 1, 0))) == 0:
            return None
        start, size = self._made[index - 1]
        return (start, size) if address < start + size else None


def _listing(sizes: Counter[int]) -> str:
    largest = sorted((+sizes).items(), key=lambda pair: -pair[0] * pair[1])
    parts = [f"{count:,} of {format_size(size)}" for size, count in largest[:_SIZES_SHOWN]]
    if rest := sum(count for _, count in largest[_SIZES_SHOWN:]):
        parts.append(format_count(rest, "other"))
    return ", ".join(parts)
