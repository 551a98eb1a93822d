"""Records which blocks of the process's heap are alive, and where each was allocated.

The allocators are hooked only while a `Recording` is open.
"""

import atexit
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

from leakcheck.meters import _hooks
from leakcheck.unpatched import setting

__all__ = ["Blocks", "Frame", "HooksUnavailable", "Recording", "Site", "Total", "paused"]

_ROW = struct.Struct("=QQQII")
_MOST_LABELS = 1 << 32  # a label is stored in 32 bits
_LONGEST_INTERVAL = 1 << 40  # a gap of many intervals has to fit in 63 bits
_FRAMES_REMEMBERED = 1 << 14  # about 6 MiB of names; the live blocks of a test suite have half as many

if not _hooks.WHY_UNAVAILABLE:
    atexit.register(_hooks.stop_reading_python)


class HooksUnavailable(Exception):
    """The allocators cannot be hooked in this process. The message says why."""


@dataclass(frozen=True, slots=True)
class Frame:
    """A native function, demangled, and the file name of its library. Each is empty if it is unknown."""

    library: str
    function: str


@dataclass(frozen=True, slots=True)
class Site:
    """Where a block was allocated."""

    frames: tuple[Frame, ...]
    """Innermost first, up to where the interpreter called native code. Of a call into the interpreter, one frame."""
    function: str
    """The innermost Python function."""
    line: str
    """The user's "file:line", or "". A thread that runs no Python borrows this and `function` from one that does."""
    is_python: bool
    """Whether CPython's object or memory allocator was asked for it."""


class Total(NamedTuple):
    """The live blocks of one label and site. The bytes are an estimate where blocks were sampled."""

    label: int
    site: int
    nbytes: int


class Block(NamedTuple):
    """One recorded block. Its `weight` is the bytes that it stands for."""

    address: int
    size: int
    weight: int
    label: int
    site: int


class Blocks:
    """The blocks that were alive at one moment."""

    def __init__(self, packed: bytes) -> None:
        self.packed = packed
        """The fields of each `Block`, sorted by address."""

    def __len__(self) -> int:
        return len(self.packed) // _ROW.size

    def rows(self) -> Iterator[Block]:
        return map(Block._make, _ROW.iter_unpack(self.packed))

    def with_label(self, is_wanted: Callable[[int], bool]) -> "Blocks":
        return Blocks(b"".join(_ROW.pack(*row) for row in _ROW.iter_unpack(self.packed) if is_wanted(row[3])))

    def totals(self, claimed: bytes | None = None) -> list[Total]:
        """Add up the blocks by label and site, leaving out each whose byte in `claimed` is not zero."""
        with _hooks.paused():
            marks = None if claimed is None else bytes(claimed)
            return [Total(*row) for row in _hooks.totals(self.packed, marks)]


class Recording:
    """Records the blocks that any thread allocates, from now until it is closed or dropped.

    With `sample_every` 0 it records all. Otherwise it records every block of at least that size, and about one
    smaller block in that many bytes. Its weight makes up for the rest, and for the allocator's rounding.

    The user's line is the innermost whose file does not begin with one of `library_folders`. A line of an installed
    package counts only if there is no other.

    Recordings may nest and overlap. The finest sampling and the newest folders then hold for all of them.
    A closed recording has no blocks, and can still describe the sites that it has named.
    """

    def __init__(self, sample_every: int = 0, library_folders: Sequence[str] = ()) -> None:
        with _hooks.paused():
            if not 0 <= sample_every <= _LONGEST_INTERVAL:
                raise ValueError(f"sample_every must be from 0 to {_LONGEST_INTERVAL}, not {sample_every}")
            if isinstance(library_folders, str):
                raise TypeError("library_folders must be a sequence of folders, not one string")
            if reason := _why_switched_off() or _hooks.WHY_UNAVAILABLE:
                raise HooksUnavailable(reason)
            folders = [folder.encode(errors="surrogateescape") for folder in library_folders if folder]
            try:
                self._native = _hooks.Recording(sample_every, folders)
            except _hooks.Unavailable as error:
                raise HooksUnavailable(str(error)) from None

    @property
    def is_open(self) -> bool:
        """False once it is closed, and in a forked child."""
        return self._native.is_open()

    def close(self) -> None:
        with _hooks.paused():
            self._native.close()

    def label(self, n: int) -> None:
        """Give the label `n` to the blocks that are allocated from now on. At first it is 0."""
        with _hooks.paused():
            self._native.label(_checked(n))

    def levels(self) -> dict[int, int]:
        """Return the live bytes of each site that has any, by its id."""
        with _hooks.paused():
            return self._native.levels()

    def live_bytes(self, label: int | None = None) -> int:
        """Return the live bytes of one label, or of all."""
        with _hooks.paused():
            return self._native.live_bytes(None if label is None else _checked(label))

    def blocks(self) -> Blocks:
        with _hooks.paused():
            return Blocks(self._native.blocks())

    def site(self, id: int) -> Site:
        """Describe a site whose id `levels` or `blocks` of this recording has given."""
        with _hooks.paused():
            era = _hooks.drop_stale_names()
            addresses, function, file, line, is_python = self._native.site(id)
            frames = tuple([_frame_at(address, era) for address in addresses])
            return Site(frames, function, f"{file}:{line}" if line else "", is_python)


def paused() -> AbstractContextManager[None]:
    """Return a context in which this thread's allocations are not recorded. Its frees still are.

    The pause begins with this call, so write `with paused():` and do not keep the result.
    """
    return _hooks.paused()


@functools.lru_cache(_FRAMES_REMEMBERED)
def _frame_at(address: int, era: int) -> Frame:
    return Frame(*_hooks.name_of(address))


def _checked(label: int) -> int:
    if not 0 <= label < _MOST_LABELS:
        raise ValueError(f"a label must be from 0 to {_MOST_LABELS - 1}, not {label}")
    return label


def _why_switched_off() -> str:
    value = setting("LEAKCHECK_HOOKS") or "on"
    if value.lower() not in ("on", "off"):
        raise ValueError(f"LEAKCHECK_HOOKS must be 'on' or 'off', not {value!r}")
    return "LEAKCHECK_HOOKS=off is set" if value.lower() == "off" else ""
