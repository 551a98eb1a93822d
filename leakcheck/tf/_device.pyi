"""Statistics and live allocations of TensorFlow's allocators. The source is in csrc/device."""

from typing import final

class Doubt(RuntimeError):
    """Something is not as the reader expects, so it steps aside."""

@final
class MemoryMap:
    """The live allocations of one allocator at one moment."""

    def __init__(self, dump: bytes = ..., /) -> None:
        """Read a serialised `tensorflow.MemoryDump`. With none, the map is empty."""
    @property
    def requested(self) -> int:
        """The bytes that were asked for."""
    @property
    def in_chunks(self) -> int:
        """The bytes of the chunks that serve them: the public figure."""
    @property
    def count(self) -> int: ...
    def minus(self, other: MemoryMap, /) -> list[tuple[int, int]]:
        """The address and size of each allocation that `other` lacks, by address."""

@final
class Statistics:
    """The allocator's counters. Sizes count whole chunks."""

    @property
    def allocations(self) -> int: ...
    @property
    def in_use(self) -> int: ...
    @property
    def peak(self) -> int: ...
    @property
    def largest(self) -> int: ...
    @property
    def limit(self) -> int | None: ...

@final
class Allocator:
    """One of TensorFlow's BFC allocators."""

    @property
    def class_name(self) -> str: ...
    @property
    def address(self) -> int: ...
    def statistics(self) -> Statistics: ...
    def reset_peak(self) -> bool: ...
    def memory_map(self) -> MemoryMap: ...

@final
class TensorBuffers:
    """Describes the allocations behind eager tensors. `extension` is the path of TensorFlow's `_pywrap_tfe`."""

    def __init__(self, eager_context: object, extension: str, /) -> None: ...
    def of(self, tensor: object, /) -> list[tuple[str, int, int, int, int, int]]:
        """The allocator, address, size, chunk, serial number and references of its buffer and its mirrors."""

def allocator_of(eager_context: object, device: str, /) -> Allocator:
    """The allocator of a local device such as "GPU:0", given the capsule of a running eager context."""

def cpu_allocator() -> Allocator:
    """The allocator that CPU devices share. It is made if need be, which fixes its settings for good."""
