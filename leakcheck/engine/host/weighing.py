"""Finds the Python holders that have gained bytes, whatever the objects are, from one weighing of the heap."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from leakcheck.engine.holders.naming import is_library_frame
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host.branches import BranchPicker
from leakcheck.engine.host.python_holders import BULK_BLOCK, PythonHolder
from leakcheck.engine.host.sharers import sharers_of
from leakcheck.engine.options import Options
from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.marks import Mark
from leakcheck.heap.search import Scope
from leakcheck.heap.sizes import HeapImage, NativeSizes, weigh_heap
from leakcheck.meters.hooks import Blocks, paused
from leakcheck.reports.model import Finding
from leakcheck.tf import library_fence
from leakcheck.tf.host import heap_sizes

NO_HOLDERS = 2**62
"""As `least`: no holder gains this much, so a weighing gives only its image."""


@dataclass
class Weighing(Own):
    """The result of one weighing. It keeps none of the program's objects alive."""

    holders: dict[str, PythonHolder]
    image: HeapImage
    claimed: bytes
    """For `Blocks.totals`: which blocks belong to any Python object that was reached."""
    total: int
    """The bytes of all that was reached."""


def weigh_holders(
    query: KnownQuery,
    options: Options,
    *,
    least: int,
    earlier: HeapImage | None = None,
    blocks: Blocks | None = None,
    watched: Collection[int] = (),
    growing: Collection[int] = (),
    user_code_only: bool = False,
    native_sizes: Callable[[], NativeSizes] = heap_sizes,
    is_new: Callable[[Any], bool] = lambda item: False,
    mark: Mark | None = None,
) -> Weighing:
    """Return the holders that have gained `least` bytes, by name. It costs about two searches of the heap.

    The holders whose addresses are `watched` are returned whatever they gained. Those that are `growing` are taken
    as a whole. `native_sizes` says what tensors and graphs keep in native code. It uses up `query`.
    """

    def weigh() -> Weighing:
        query.frames_last = is_library_frame
        if user_code_only:
            query.fence = library_fence(with_classes=True)
        forest, scales = weigh_heap(
            query,
            Scope.REACHABLE if user_code_only else Scope.WHOLE,
            native_sizes(),
            least=least,
            earlier=earlier,
            blocks=None if blocks is None else blocks.packed,
            watched=watched,
        )
        picker = BranchPicker(
            forest, scales, query, least, growing, has_image=earlier is not None, is_new=is_new, mark=mark
        )
        holders: dict[str, PythonHolder] = {}
        by_node = {node: _add(holders, holder, options) for node, holder in picker.holders()}
        for node, each in by_node.items():
            has_excuse = (each.bound or each.is_ignored) and not (each.is_exempt or each.has_graphs)
            if has_excuse and each.gain >= least and len(way := picker.way_from(node)) > 1:
                each.sharers += sharers_of(way, query, options)
        owners = memoryview(scales.owners).cast("i")
        for owner, block in zip(owners, blocks.rows() if blocks else (), strict=True):
            if owner >= 0 and (holder := by_node.get(picker.holder_of(owner))):
                holder.by_site[block.site] += block.weight
                holder.by_label[block.label] += block.weight
                holder.bulk += block.weight * (block.size >= BULK_BLOCK)
        return Weighing(holders, scales.image, bytes(owner != -1 for owner in owners), scales.total)

    query.keep_out(Objects([weigh]))  # an argument of a call in flight looks as if native code held it
    try:
        with paused():
            return collector.undisturbed(weigh)
    finally:
        query.roots.clear()  # they close a cycle through `weigh`, which would keep the program's objects


def _add(holders: dict[str, PythonHolder], holder: PythonHolder, options: Options) -> PythonHolder:
    if (known := holders.setdefault(holder.finding.holder, holder)) is holder:
        holder.is_ignored |= options.ignores_finding(holder.finding)
    else:
        known.add(holder)
    known.finding = replace(
        known.finding,
        retained=known.nbytes,
        nbytes=max(known.gain, 0),
        excused_by="ignore" if known.is_ignored else "",
    )
    return known


def large_holders(least: int) -> list[Finding]:
    """Return the program's holders of at least `least` bytes, besides the elements of tensors, largest first."""
    query = KnownQuery().add_known_holders(whole_heap=True)
    found = weigh_holders(query, Options(), least=least, native_sizes=NativeSizes).holders.values()
    large = (h for h in found if h.nbytes >= least and (not h.is_cache or h.array_bytes >= least))
    findings = (replace(holder.finding, kind="live", hint="") for holder in large)
    return sorted(findings, key=lambda finding: -finding.size)
