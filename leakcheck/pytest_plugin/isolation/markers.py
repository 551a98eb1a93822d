"""How a test asks for isolation. pytest loads this in every run, so it must not import leakcheck.isolation."""

from typing import Any

import pytest

MARKER = "leakcheck_isolate"
#: The same as leakcheck.isolation.options.MARK.
DECORATED = "__leakcheck_isolate__"
#: The attribute of a report that carries notes to the main process, also from an xdist worker.
NOTES = "leakcheck_isolate_notes"

#: The fields of leakcheck.isolation.messages.Origin.
Start = tuple[dict[str, str], str, list[str], list[str]]


def requests(item: pytest.Item) -> list[Any]:
    """Return the decorators' options and the markers that apply to a test, the nearest first."""
    found: list[Any] = []
    for node in reversed(item.listchain()):
        if isinstance(node, pytest.Function | pytest.Class):
            subject = getattr(node, "cls" if isinstance(node, pytest.Class) else "function", None)
            found += filter(None, [getattr(subject, DECORATED, None)])
        found += [mark for mark in reversed(node.own_markers) if mark.name == MARKER]
    return found
