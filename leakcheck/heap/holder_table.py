"""The table of known holders in use: the built-in rows and a project's own."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.collector import instances
from leakcheck.tf.known_holders import BUILT_IN, KnownHolder

_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")
_rows = list(BUILT_IN)
revision = 0
"""Counts the changes to the table."""


def register_holder(
    path: str,
    *,
    kind: str = "library",
    reason: str = "",
    way_out: str = "",
    versions: str = "",
    attributes: str | Iterable[str] = (),
) -> KnownHolder:
    """Tell leakcheck of a holder that is no test's fault, such as a library's cache.

    `path` is the dotted name of a global, as in "mylib.cache.TABLE". With `attributes` it names a class, and those
    attributes of its long-lived instances are the holders. `kind` is "library" or "first-use".
    """
    if not isinstance(path, str) or not _DOTTED.fullmatch(path):
        raise ValueError(f"a known holder is a dotted name such as 'mylib.cache.TABLE', not {path!r}")
    if kind not in ("library", "first-use"):
        raise ValueError(f"the kind of a known holder is 'library' or 'first-use', not {kind!r}")
    names = (attributes,) if isinstance(attributes, str) else tuple(attributes)
    row = KnownHolder(
        path, kind, reason or "The project lists this holder as known.", way_out, versions, names
    )
    _replace_rows([*(known for known in _rows if known != row), row])
    return row


def unregister_holder(row: KnownHolder) -> None:
    _replace_rows([known for known in _rows if known != row])


def _replace_rows(rows: list[KnownHolder]) -> None:
    global _rows, revision
    _rows, revision = rows, revision + 1


def _resolved(of_instances: bool) -> Iterator[tuple[Any, KnownHolder]]:
    for row in _rows:
        if bool(row.attributes) == of_instances:
            found = safe_read.loaded(row.path)
            if found is not safe_read.MISSING and found is not None:
                yield found, row


def global_holders(*, whole_heap: bool) -> Iterator[tuple[Any, KnownHolder]]:
    """Yield the object behind each row that names a global. Finding a class's instances takes the whole heap."""
    for found, row in _resolved(of_instances=False):
        if not row.is_class:
            yield found, row
        elif whole_heap:
            yield from ((instance, row) for instance in instances((found,)))


def owner_rows() -> list[tuple[type, KnownHolder]]:
    """Return the class behind each row that names attributes of a class which is loaded now."""
    return [(found, row) for found, row in _resolved(of_instances=True) if safe_read.is_a(found, type)]


def owner_types() -> tuple[type, ...]:
    return tuple(owner for owner, _ in owner_rows())
