"""Counts, sizes and rates in words, for drawings, pages and tables."""

from leakcheck.reports.model import Finding, Rate, printable
from leakcheck.sizes import format_size


def shorten(text: str, limit: int) -> str:
    """Return users' `text` as one printable line of at most `limit` characters, keeping both ends."""
    if len(text) > 2 * limit:
        text = text[:limit] + text[-limit:]
    text = printable(text)
    if len(text) <= limit:
        return text
    head = (limit - 3) // 2
    return f"{text[:head]}...{text[head + 3 - limit :]}"


def format_number(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 99.5 else f"{number:.3g}"


def format_count(count: float, noun: str) -> str:
    number = format_number(count)
    return f"{number} {noun}" if number == "1" else f"{number} {noun}s"


def format_quantity(value: float, unit: str) -> str:
    """Return a value of a series."""
    return format_size(value) if unit == "bytes" else format_number(value)


def format_amount(finding: Finding) -> str:
    """Return "3 tensors, 1 graph, 48.0 KiB"."""
    objects = finding.objects or ((("object", finding.count),) if finding.count else ())
    parts = [format_count(count, noun) for noun, count in objects]
    return ", ".join([*parts, format_size(finding.nbytes)] if finding.nbytes else parts)


def format_rate(rate: Rate) -> str:
    """Return "2 objects, 16.0 KiB per step"."""
    parts = [format_count(rate.count, "object")] if rate.count else []
    if rate.nbytes or not parts:
        parts.append(format_size(rate.nbytes))
    return f"{', '.join(parts)} per {rate.per}"
