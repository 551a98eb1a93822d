"""The garbage that waits for a full collection: how much there is, and freeing a part of it."""

from collections.abc import Collection

from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Objects
from leakcheck.heap.sizes import HeapImage, all_garbage, freed_by
from leakcheck.reports.model import Finding, fingerprint_of
from leakcheck.tf import hidden_members
from leakcheck.tf.host import NativeCounter, native_types

_HOLDER = "<garbage in cycles>"
_HINT = "Only a full garbage collection frees it. Call gc.collect() now and then, or break the cycles."


def garbage_bytes() -> int:
    """It costs about as much as a search of the heap."""
    garbage = all_garbage(hidden_members())
    (freed,) = freed_by([garbage], [], hidden_members(), native_types())
    return freed.nbytes + (NativeCounter().weigh(freed.natives).nbytes if freed.natives else 0)


def collect_sparing(images: Collection[HeapImage]) -> None:
    """Free the garbage, except for what was in all of `images` and what that leads to."""
    spared = all_garbage(hidden_members()) if images else Objects()
    spared[:] = [item for item in spared if all(item in image for image in images)]
    collector.collect()


def garbage_finding(nbytes: int) -> Finding:
    return Finding(
        "live", _HOLDER, fingerprint_of(_HOLDER), nbytes=nbytes, retained=nbytes, is_estimate=True, hint=_HINT
    )
