"""Counts, sizes and rates in words, for drawings, pages and tables."""

from collections.abc import Sequence

from leakcheck.reports.model import WORTH_SHOWING, Finding, Rate, printable
from leakcheck.sizes import format_size

MAX_NAME, MAX_SENTENCE = 200, 1000
MAX_LISTED = 5

# Below this, a finding's size is its tensors' bytes, unless more than their wrappers hangs on them.
_SMALL = 2**16
_WRAPPERS = 2**12  # the Python objects and handles of a few tensors
_SHARED = 0.9  # a holder that retains less than this part of its tensors' bytes shares them with another


def shorten(text: str, limit: int) -> str:
    """Return users' `text` as one printable line of at most `limit` characters, keeping both ends."""
    if len(text) > 2 * limit:
        text = text[:limit] + text[-limit:]
    text = printable(text)
    if len(text) <= limit:
        return text
    head = (limit - 3) // 2
    return f"{text[:head]}...{text[head + 3 - limit :]}"


def format_names(names: Sequence[str], most: int = MAX_LISTED) -> str:
    """Return the first few of users' `names`, and how many more there are."""
    shown = ", ".join(shorten(name, MAX_NAME) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def format_period(rate: Rate) -> str:
    """Return "a call" and the like."""
    return f"a {rate.per}"


def format_number(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 99.5 else f"{number:.3g}"


def format_count(count: float, noun: str) -> str:
    number = format_number(count)
    return f"{number} {noun}" if number == "1" else f"{number} {noun}s"


def format_quantity(value: float, unit: str) -> str:
    """Return a value of a series."""
    return format_size(value) if unit == "bytes" else format_number(value)


def tells_more(finding: Finding) -> bool:
    """Whether `retained` says something that the bytes of the finding's tensors do not."""
    if finding.retained is None:
        return False
    is_small = max(finding.retained, finding.nbytes) < _SMALL
    return not (finding.devices and is_small and abs(finding.retained - finding.nbytes) < _WRAPPERS)


def format_true_size(findings: Sequence[Finding]) -> str:
    """Return what letting go of the holders would give back: "about 112.0 MiB retained". It may be empty."""
    nbytes = sum(finding.size if tells_more(finding) else finding.nbytes for finding in findings)
    if any(finding.has_unknown_size for finding in findings):
        return f"at least {format_size(nbytes)}" if nbytes >= WORTH_SHOWING else "size unknown"
    if weighed := [finding for finding in findings if tells_more(finding)]:
        return f"{'about ' * any(f.is_estimate for f in weighed)}{format_size(nbytes)} retained"
    return format_size(nbytes) if nbytes else ""


def format_amount(finding: Finding) -> str:
    """Return "3 tensors, 1 graph, 48.0 MiB retained"."""
    objects = finding.objects or ((("object", finding.count),) if finding.count else ())
    parts = [format_count(count, noun) for noun, count in objects]
    if finding.devices and tells_more(finding) and finding.size < _SHARED * finding.nbytes:
        parts.append(format_size(finding.nbytes))
    return ", ".join(filter(None, [*parts, format_true_size([finding])]))


def format_rate(rate: Rate) -> str:
    """Return "2 objects, 16.0 KiB per step"."""
    parts = [format_count(rate.count, "object")] if rate.count else []
    if rate.nbytes or not parts:
        parts.append(format_size(rate.nbytes))
    return f"{', '.join(parts)} per {rate.per}"
