"""Finds the Python holders that have gained bytes, whatever the objects are, from one weighing of the heap."""

import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from leakcheck.engine.holders.naming import is_library_frame
from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.host.branches import Branch, BranchPicker
from leakcheck.engine.options import Options
from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.search import Scope
from leakcheck.heap.sizes import HeapImage, NativeSizes, weigh_heap
from leakcheck.meters.hooks import Blocks, paused
from leakcheck.reports.model import Finding
from leakcheck.tf import library_classes, library_namespaces
from leakcheck.tf.host import heap_sizes

_BLOCK = struct.Struct("=16xQII")  # the weight, label and site of a row of Blocks.packed


@dataclass
class PythonHolder:
    """What one holder has, as plain data. The finding has the kind that it would have if the holder kept growing."""

    finding: Finding
    nbytes: int
    gain: int
    """Since the earlier image. With none it is the bytes in recorded blocks, and with none of those it is `nbytes`."""
    fresh: int
    """The part of `nbytes` that is in new objects."""
    is_new: bool
    """Whether the holder itself is, so that it may have replaced another."""
    is_exempt: bool
    is_ignored: bool
    is_cache: bool
    """Whether it belongs to Python or a framework, and nothing of the user's lies on its chain."""
    is_in_library: bool
    has_graphs: bool
    is_opaque: bool
    """Whether its objects may keep native memory that cannot be weighed."""
    addresses: set[int]
    by_site: Counter[int] = field(default_factory=Counter)
    by_label: Counter[int] = field(default_factory=Counter)
    """The bytes of the recorded blocks that its objects claim."""

    def after_one_run(self) -> Finding:
        """Return its finding where nothing shows whether it goes on growing. A library's is then not a leak."""
        finding = replace(self.finding, nbytes=min(self.gain, self.fresh))
        if finding.kind == "first-use" or (finding.kind == "leak" and self.is_cache):
            return replace(finding, kind="first-use", hint="")
        return replace(finding, kind="library") if finding.kind == "leak" and self.is_in_library else finding


@dataclass
class Weighing(Own):
    """The result of one weighing. It keeps none of the program's objects alive."""

    holders: dict[str, PythonHolder]
    image: HeapImage
    claimed: bytes
    """For `Blocks.totals`: which blocks belong to any Python object that was reached."""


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
    with_tensors: bool = True,
    is_new: Callable[[Any], bool] = lambda item: False,
) -> Weighing:
    """Return the holders that have gained `least` bytes, by name. It costs about two searches of the heap.

    The holders whose addresses are `watched` are returned whatever they gained. Those that are `growing` are taken
    as a whole. Without `with_tensors`, what tensors and graphs keep in native code is not counted. It uses up `query`.
    """

    def weigh() -> Weighing:
        query.frames_last = is_library_frame
        if user_code_only:
            query.keep_out(library_namespaces())
            query.keep_out(library_classes())
        forest, scales = weigh_heap(
            query,
            Scope.REACHABLE if user_code_only else Scope.WHOLE,
            heap_sizes() if with_tensors else NativeSizes(),
            least=least,
            earlier=earlier,
            blocks=None if blocks is None else blocks.packed,
            watched=watched,
        )
        picker = BranchPicker(
            forest, scales, query, least, growing, has_image=earlier is not None, is_new=is_new
        )
        holders: dict[str, PythonHolder] = {}
        by_node = {branch.node: _add(holders, branch, options) for branch in picker.branches()}
        owners = memoryview(scales.owners).cast("i")
        for owner, (weight, label, site) in _claims(owners, blocks):
            if holder := by_node.get(picker.holder_of(owner)):
                holder.by_site[site] += weight
                holder.by_label[label] += weight
        return Weighing(holders, scales.image, bytes(owner != -1 for owner in owners))

    query.keep_out(Objects([weigh]))  # an argument of a call in flight looks as if native code held it
    try:
        with paused():
            return collector.undisturbed(weigh)
    finally:
        query.roots.clear()  # they close a cycle through `weigh`, which would keep the program's objects


def _claims(owners: memoryview, blocks: Blocks | None) -> Iterator[tuple[int, tuple[int, int, int]]]:
    rows = zip(owners, _BLOCK.iter_unpack(b"" if blocks is None else blocks.packed), strict=True)
    return (row for row in rows if row[0] >= 0)


def _add(holders: dict[str, PythonHolder], branch: Branch, options: Options) -> PythonHolder:
    finding = branch.finding
    if (known := holders.get(finding.holder)) is None:
        is_ignored = branch.is_ignored or options.ignores_finding(finding)
        known = holders[finding.holder] = PythonHolder(
            replace(finding, excused_by="ignore" if is_ignored else ""),
            0,
            0,
            0,
            branch.is_new,
            branch.is_exempt,
            is_ignored,
            branch.is_cache,
            branch.is_in_library,
            branch.has_graphs,
            branch.is_opaque,
            set(),
        )
    known.nbytes, known.gain, known.fresh = (
        known.nbytes + branch.nbytes,
        known.gain + branch.gain,
        known.fresh + branch.fresh,
    )
    known.finding = replace(known.finding, retained=known.nbytes, nbytes=max(known.gain, 0))
    known.addresses.add(branch.address)
    return known


def large_holders(least: int) -> list[Finding]:
    """Return the program's holders of at least `least` bytes, besides the elements of tensors, largest first."""
    query = KnownQuery().add_known_holders(whole_heap=True)
    found = weigh_holders(query, Options(), least=least, with_tensors=False).holders.values()
    findings = (
        replace(h.finding, kind="live", hint="") for h in found if h.nbytes >= least and not h.is_cache
    )
    return sorted(findings, key=lambda finding: -finding.size)
