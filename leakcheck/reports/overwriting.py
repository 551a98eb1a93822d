"""Which files an output may replace: an empty one, or an earlier output of the same kind."""

import os
import re

from leakcheck.reports import json_format
from leakcheck.reports.files import FileFormatError, StrPath, read_json

_HEAD_BYTES = 4096  # each mark is within the first few lines
_KINDS = {
    "json": ("a leakcheck report", rb'\A\{\s*"format": "leakcheck-report"'),
    "html": ("a leakcheck page", rb'<html [^>]*class="leakcheck-page"'),
    "dot": ("a leakcheck graph", rb"\Adigraph leakcheck \{"),
    "svg": ("a leakcheck drawing", rb"<title>leakcheck</title>"),
    "png": ("a PNG picture", rb"\A\x89PNG"),
}


def _head(path: StrPath) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(_HEAD_BYTES)


def is_blank(path: StrPath) -> bool:
    """Whether there is nothing to lose there. A pipe or a device is written to, not replaced."""
    return not os.path.isfile(path) or (os.path.getsize(path) <= _HEAD_BYTES and not _head(path).strip())


def _is_reformatted_report(path: StrPath) -> bool:
    try:
        data = read_json(path)
    except FileFormatError:
        return False
    return isinstance(data, dict) and data.get("format") == json_format.FORMAT


def require_replaceable(path: StrPath, kind: str) -> None:
    """Raise `FileFormatError` if writing an output of this kind, such as "json", would lose another file."""
    noun, mark = _KINDS[kind]
    if not (
        is_blank(path) or re.search(mark, _head(path)) or (kind == "json" and _is_reformatted_report(path))
    ):
        raise FileFormatError(path, f"is not {noun}, so it is not replaced: give another name, or delete it")
