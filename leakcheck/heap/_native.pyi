from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any, TypeVar, final

_T = TypeVar("_T")

HAS_LISTS: bool
"""Whether the collector's generation lists are where the extension expects them."""

class Busy(Exception):
    """A collection is under way, so the lists must not be read. Try again when it is over."""

@final
class Watermark:
    """Planted on creation. A loss is 0 for none, 1 a freeze, 2 a missed collection, 3 no memory."""

    def remove(self) -> None: ...
    def loss(self) -> int: ...
    def pick_new(self, types: tuple[type, ...], found: list[Any]) -> int:
        """Append the new instances of `types` to `found`, and return the loss."""

    def adopt_garbage(self, spared: tuple[type, ...], barriers: list[tuple[tuple[type, ...], int]]) -> int:
        """Make the old garbage that new objects lead to young, but for instances of `spared`. Return how much."""

    def rejuvenate(self) -> bool:
        """Let the next gc.collect(1) cover all new objects. Return whether it will."""

def pick_instances(types: tuple[type, ...], found: list[Any], tracked: list[Any] | None = None) -> None:
    """Append the instances of `types` in `tracked`, or else in the collector's lists, to `found`."""

def pick_finalizers(found: list[Any]) -> None:
    """Append the code that a full collection could run to `found`; see csrc/heap/finalizers.h."""

def is_a(item: object, types: type | tuple[type, ...]) -> bool:
    """`isinstance` by the method resolution order alone, so that none of the user's code runs."""

def thread_stacks() -> dict[int, list[FrameType]]:
    """Return every thread's frames, innermost first. No other way to walk another thread's stack is safe."""

def frame_slots(frame: FrameType) -> list[Any]:
    """Return the frame's locals, cells and live stack entries, with None for an empty slot."""

def instance_dict(instance: object) -> dict[Any, Any] | None:
    """Return the real attribute dict, whatever the class makes of `__dict__`."""

def unless_freed(address: int) -> object | None:
    """Return the object at `address`, or None if it is being freed.

    Only the callback of a weak reference to it may ask: at no other time is the memory known to be valid.
    """

def bracket(function: Callable[..., Any], before: Callable[..., _T], after: Callable[[_T], object]) -> Any:
    """Return `function` wrapped in `before` and `after`, with no frame. `before` gets its arguments."""

def freed_by(
    groups: Sequence[list[Any]],
    ours: Sequence[list[Any]],
    natives: Sequence[list[Any]],
    paths: Sequence[list[Any]],
    *,
    array_type: type | None,
    barriers: list[tuple[tuple[type, ...], int]],
    hidden: list[Any],
    methods: list[Any],
    native_types: tuple[type, ...],
) -> list[tuple[int, int]]:
    """Return the bytes that each group would free, and those of its largest object; see release.h.

    It adds each group's `native_types` to `natives`, and the way to that object to `paths`.
    """

def garbage_among(
    objects: list[Any],
    found: list[Any],
    *,
    array_type: type | None,
    barriers: list[tuple[tuple[type, ...], int]],
    hidden: list[Any],
) -> None:
    """Append to `found` those of `objects` that nothing but that list, and others of them, refer to."""

@final
class Fence:
    """The addresses of objects that no path of a search starts at or enters. It keeps none of them alive."""

    def __init__(self, objects: Iterable[Any]) -> None: ...

@final
class HeapImage:
    """Where the objects were, and how heavy the larger branches. It keeps none of them alive."""

    def __contains__(self, item: object) -> bool:
        """Whether an object of its type was at the address of `item`."""

@final
class Scales:
    """Makes a search weigh all that it reaches, and return the branches that gained; see weighing.h."""

    kept: tuple[Any, ...]
    """The arguments that it has borrowed pointers into."""
    image: HeapImage
    addresses: list[int]
    """Of the branches' own objects. The search returns a copy of a tuple that may be under construction."""
    nbytes: list[int]
    earlier: list[int]
    fresh: list[int]
    is_example: list[bool]
    total: int
    owners: bytes
    """An int32 for each block: its branch, or -1 if no object has it, or -2 if a branch that was left out has."""

    def __init__(
        self,
        *,
        array_type: type | None,
        methods: list[Any],
        native_types: tuple[type, ...],
        natives: dict[int, int],
        natives_are_new: bool,
        earlier: HeapImage | None,
        blocks: bytes | None,
        watched: Iterable[int],
        least: int,
    ) -> None: ...

def search(
    scope: int,
    targets: list[Any],
    objects: list[Any],
    *,
    modules: list[Any],
    roots: list[Any],
    frames: list[Any],
    cuts: list[Any],
    barriers: list[tuple[tuple[type, ...], int]],
    hidden: list[Any],
    wanted: tuple[type, ...],
    array_type: type | None,
    mark: Watermark | None,
    tracked: list[Any] | None,
    frames_in_order: bool,
    scales: Scales | None,
    guides: list[Any],
    fence: Fence | None,
) -> tuple[list[int], list[int], list[int], list[bool], list[int], list[int], bool, list[int], list[bool]]:
    """Fill `objects` with the nodes on the paths to the targets; see csrc/heap/search.h.

    Roots are (object, level), frames (frame, level) and cuts (from, to, level). Returns each node's
    parent and level, the targets' indexes, each node's newness, found and excess references, whether a full
    collection would run code, and each node's lasting references and whether it is in doubt.
    """
