"""Byte counts as people write and read them."""

import operator
import re
from decimal import Decimal

MAX_SIZE = 2**63 - 1
_MAX_TEXT = 64
_SIZE = re.compile(
    r"([0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)\s*(?:([kmgt])(i?))?(b|bytes?)?", re.IGNORECASE | re.ASCII
)


def parse_size(size: object, option: str = "size") -> int:
    """Return the bytes in an int or in text such as "1MiB" or "1.5 GB". Errors name `option`."""
    advice = 'give bytes as an int, or text such as "1MiB" or "1.5 GB"'
    if isinstance(size, str):
        match = _SIZE.fullmatch(size.strip()) if len(size) <= _MAX_TEXT else None
        if match is None:
            raise ValueError(f"{option}={size[:_MAX_TEXT]!r} is not a size: {advice}")
        number, prefix, binary, _ = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        exact = Decimal(number) * (1024 if binary else 1000) ** power
        if not prefix and exact != int(exact):
            raise ValueError(f'{option}={size!r} is a fraction of a byte: add a unit, as in "{number}MiB"')
        nbytes = int(exact)
    elif isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"{option} cannot be a {type(size).__name__}: {advice}")
    else:
        nbytes = operator.index(size)
    if not 0 <= nbytes <= MAX_SIZE:
        raise ValueError(f"{option} must be between 0 and 2**63 - 1 bytes")
    return nbytes


def format_size(nbytes: float) -> str:
    """Return "48.0 KiB" and the like."""
    if abs(nbytes) < 1024:
        return f"{nbytes:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        nbytes /= 1024
        if abs(nbytes) < 1023.95:
            return f"{nbytes:.1f} {unit}"
    return f"{nbytes / 1024:.1f} TiB"
