"""Shares out what a process gained among its holders and causes, so that the account balances."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from leakcheck.engine.host.native_causes import NativeCause
from leakcheck.reports.model import Finding, Share, fingerprint_of
from leakcheck.tf.host import POOL

NOT_EXPLAINED = "not explained"
_FREED = Share(
    "freed heap", "pool", 0, note="It was freed, and the allocator has not given it back to the system."
)
_TOUCHED = Share(
    "older buffers being written",
    "pool",
    0,
    note="They were allocated earlier. The system gives a page memory only when it is first written.",
)
_OWN = Share("leakcheck's own work", "pool", 0)
_MOST_SHARES = 12  # more cannot be told apart in a chart
_ROWS = {"cache": "cache", "drip": "cache", "pool": "pool", "native": "native"}


def holder_share(finding: Finding, nbytes: int, levels: Sequence[int] = ()) -> Share:
    return Share(finding.holder, "python", nbytes, finding.fingerprint, tuple(levels))


def cause_share(found: NativeCause, levels: Sequence[int] = ()) -> Share:
    cause = found.cause
    note = cause.hint if cause.role == "pool" else ""
    row = _ROWS.get(cause.role, "python")
    return Share(cause.holder, row, found.nbytes, fingerprint_of(cause.holder), tuple(levels), note)  # type: ignore[arg-type]


def balanced(
    gain: int, shares: Iterable[Share], *, freed: int = 0, touched: int = 0, own: int = 0
) -> tuple[Share, ...]:
    """Return shares that add up to `gain`, the rise of process memory. The last is what is not explained.

    `freed` is how much more freed heap the allocator keeps, and `touched` how much of older buffers was written.
    `own` is how much the process grew while the checker was at work.
    Holders can have more than the process gained, when they reuse freed heap or leave pages unwritten. All shares
    are then scaled down alike.
    """
    ranked = sorted(
        (share for share in shares if share.nbytes > 0), key=lambda share: (-share.nbytes, share.name)
    )
    named = [share for share in ranked if share.row != "pool"]
    # Holders' tensors may lie in a pool.
    pools = [(share, share.nbytes) for share in ranked if share.row == "pool"]
    if rest := named[_MOST_SHARES:]:
        named[_MOST_SHARES:] = [
            Share(f"{len(rest):,} smaller holders and causes", "python", sum(s.nbytes for s in rest))
        ]
    gain, total = max(gain, 0), sum(share.nbytes for share in named)
    if total > gain:
        named = [_scaled(share, gain / total) for share in named]
        named[0] = replace(named[0], nbytes=gain - sum(share.nbytes for share in named[1:]))
    left = gain - sum(share.nbytes for share in named)
    for share, most in (*pools, (_TOUCHED, touched), (_OWN, own), (_FREED, freed - own)):
        if (nbytes := min(most, left)) > 0:
            named.append(replace(_scaled(share, nbytes / most), nbytes=nbytes))
            left -= nbytes
    return (*(share for share in named if share.nbytes), Share(NOT_EXPLAINED, "unexplained", left))


def with_true_pools(findings: Iterable[Finding], shares: Iterable[Share], least: int) -> Iterator[Finding]:
    """A pool's regions include the holders' tensors, and pages that were never written. Its share does not."""
    nbytes = next((share.nbytes for share in shares if share.name == POOL.holder), 0)
    for finding in findings:
        if finding.holder != POOL.holder:
            yield finding
        elif nbytes > least:
            yield replace(finding, nbytes=nbytes, retained=nbytes, rate=None)


def _scaled(share: Share, factor: float) -> Share:
    return replace(
        share, nbytes=int(share.nbytes * factor), levels=tuple(int(n * factor) for n in share.levels)
    )
