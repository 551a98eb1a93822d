"""The garbage that waits for a full collection: how much there is, and freeing a part of it."""

from collections.abc import Collection
from dataclasses import replace

from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.garbage import GarbageGraph
from leakcheck.heap.sizes import HeapImage, all_garbage, freed_by
from leakcheck.reports.model import Finding, fingerprint_of
from leakcheck.tf import hidden_members
from leakcheck.tf.host import NativeCounter, native_types

_HOLDER = "<garbage in cycles>"
_HINT = "Only a full garbage collection frees it. Call gc.collect() now and then, or break the cycles."
_SWITCHED_OFF = "The garbage collector is disabled, and the program has not called it."


def garbage_bytes(spared: Collection[HeapImage] = ()) -> int:
    """Leave out what was in all the `spared` images, and what that leads to. It costs a search of the heap."""
    garbage = all_garbage(hidden_members())
    if starts := [node for node, item in enumerate(garbage) if _is_in_all(item, spared)]:
        in_use = set(GarbageGraph(garbage).claim(starts, set()))
        garbage[:] = [item for node, item in enumerate(garbage) if node not in in_use]
    (freed,) = freed_by([garbage], [], hidden_members(), native_types())
    return freed.nbytes + (NativeCounter().weigh(freed.natives).nbytes if freed.natives else 0)


def collect_sparing(images: Collection[HeapImage]) -> None:
    """Free the garbage, except for what was in all of `images` and what that leads to."""
    spared = all_garbage(hidden_members()) if images else Objects()
    spared[:] = [item for item in spared if _is_in_all(item, images)]
    collector.collect()


def _is_in_all(item: object, images: Collection[HeapImage]) -> bool:
    return bool(images) and all(item in image for image in images)


def garbage_finding(nbytes: int, *, is_never_freed: bool = False) -> Finding:
    finding = Finding(
        "live", _HOLDER, fingerprint_of(_HOLDER), nbytes=nbytes, retained=nbytes, is_estimate=True, hint=_HINT
    )
    return replace(finding, kind="growth", notes=(_SWITCHED_OFF,)) if is_never_freed else finding
