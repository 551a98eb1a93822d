"""Follows a process's memory from test to test. It patches nothing, and its own memory is bounded."""

import heapq
from collections.abc import Iterable
from dataclasses import replace

from leakcheck.engine.host.account import balanced
from leakcheck.meters.heap_totals import heap_free, heap_in_use
from leakcheck.meters.process import process_memory
from leakcheck.reports.model import Account, Finding, Share
from leakcheck.unpatched import read_file, time

_MOST_POINTS = 400  # about one for every two pixels of a chart
_LARGEST_TESTS = 10
_NOTICEABLE = 2**18  # a test that adds less has only crossed the edge of an allocator's arena
ANONYMOUS = ("<tensors>", "<graphs>", "<CPU allocator's pool>")
"""The shares that have a holder's tensors and graphs when only their blocks are seen."""


def _high_water() -> tuple[int, int]:
    """Return the kernel's peak of resident bytes, and how many of the present ones files back. Zero if unknown."""
    try:
        rows = dict(
            line.split()[:2] for line in read_file("/proc/self/status").splitlines() if b" kB" in line
        )
        return 1024 * int(rows[b"VmHWM:"]), 1024 * (int(rows[b"RssFile:"]) + int(rows[b"RssShmem:"]))
    except (OSError, KeyError):
        return 0, 0


class SuiteLevels:
    """Process memory after each test, from now on."""

    def __init__(self, process: str) -> None:
        self._process = process
        self._began = time.perf_counter()
        self._heap, self._free, self._high_water = heap_in_use(), heap_free(), _high_water()[0]
        self.start = self.level = self._peak = process_memory()
        self.freed = 0
        """After `finish`: how much of the growth is freed heap that the allocator keeps."""
        self._count, self._stride = 0, 1
        self._points = [(0, self.start, "the start")]
        self._largest: list[tuple[int, str]] = []

    def after(self, test: str) -> None:
        before, self.level = self.level, process_memory()
        self._peak = max(self._peak, self.level)
        self._count += 1
        if self._points[-1][0] % self._stride:  # it was kept only for being the last
            self._points.pop()
        self._points.append((self._count, self.level, test))
        if len(self._points) > _MOST_POINTS:
            self._points, self._stride = self._points[::2], 2 * self._stride
        if (added := self.level - before) >= _NOTICEABLE:
            push = heapq.heappush if len(self._largest) < _LARGEST_TESTS else heapq.heappushpop
            push(self._largest, (added, test))

    def so_far(self, *, with_points: bool = True) -> Account:
        """Return the account as it stands, with no shares. Another thread may ask."""
        end, points = process_memory(), self._points[:] if with_points else []
        high_water, file_backed = _high_water()
        peak_in_a_test = high_water - file_backed if high_water > self._high_water else 0
        return Account(
            self.start,
            max(self._peak, end, peak_in_a_test),
            end,
            "test",
            self._process,
            round(time.perf_counter() - self._began, 3),
            positions=tuple(point[0] for point in points),
            levels=tuple(point[1] for point in points),
            labels=tuple(point[2] for point in points),
            largest_tests=tuple((test, added) for added, test in sorted(self._largest[:], reverse=True)),
        )

    def finish(self) -> Account:
        """Return the account with the heap's totals, which take milliseconds to read."""
        account, heap, free = self.so_far(), heap_in_use(), heap_free()
        if heap is None or self._heap is None:
            return account
        gained = heap - self._heap
        self.freed = max(min((free or 0) - (self._free or 0), account.gained - gained), 0)
        return replace(account, heap_gained=gained, shares=balanced(account.gained, (), freed=self.freed))


def with_findings(account: Account, findings: Iterable[Finding]) -> Account:
    """Give the holders that the tests' own checks found their bytes, out of the shares that name no holder."""
    shares = list(account.shares or balanced(account.gained, ()))
    for finding in sorted(findings, key=lambda f: (-f.size, f.fingerprint)):
        on_accelerators = sum(nbytes for device, nbytes in finding.devices if not device.startswith("CPU"))
        names = (finding.fingerprint, *finding.aliases)
        own = next((share for share in shares if share.fingerprint in names), None)
        if finding.kind in ("peak", "state", "cycle") or (own is not None and finding.is_of_host):
            continue
        wanted = missing = finding.size - on_accelerators - (own.nbytes if own else 0)
        if wanted < _NOTICEABLE:
            continue
        donors = [
            i for i, share in enumerate(shares) if share.name in ANONYMOUS or share.row == "unexplained"
        ]
        for index in donors:
            taken = min(missing, (donor := shares[index]).nbytes)
            shares[index], missing = _resized(donor, donor.nbytes - taken), missing - taken
        if own is not None:
            shares[shares.index(own)] = _resized(own, own.nbytes + wanted - missing)
        else:
            shares.insert(0, Share(finding.holder, "python", wanted - missing, finding.fingerprint))
    kept = (share for share in shares if share.nbytes or share.row == "unexplained")
    return replace(account, shares=tuple(sorted(kept, key=lambda s: (s.row == "unexplained", -s.nbytes))))


def _resized(share: Share, nbytes: int) -> Share:
    levels = tuple(level * nbytes // max(share.nbytes, 1) for level in share.levels)
    return replace(share, nbytes=nbytes, levels=levels)
