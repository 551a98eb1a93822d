"""The table of known holders in use: the built-in rows and a project's own."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from leakcheck.heap import safe_read
from leakcheck.heap.roll import rare_instances

_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")


@dataclass(frozen=True)
class KnownHolder:
    """A row of the table: a holder that is no test's fault."""

    path: str
    """The dotted name of a global, or with `attributes` of a class."""
    kind: Literal["library", "first-use"]
    """A "library" holder grows with every call. A "first-use" one is built once."""
    reason: str
    way_out: str = ""
    versions: str = ""
    """Where it was seen."""
    attributes: tuple[str, ...] = ()
    """The attributes that hold, on instances that are older than the check. "*" is all of them."""
    variables_only: bool = False
    """Only variables are excused; a tensor held the same way is a leak."""
    is_replaced: bool = False
    """It keeps the latest value alone, so a new one after a warm-up is no growth."""
    is_class: bool = False
    """`path` is a class whose instances, old or new, are never freed."""


class HolderTable:
    """The rows in use. A row matches nothing until its module is imported."""

    rows: tuple[KnownHolder, ...] = ()

    def remove(self, row: KnownHolder) -> None:
        self.rows = tuple(known for known in self.rows if known != row)

    def global_holders(self, *, whole_heap: bool) -> Iterator[tuple[Any, KnownHolder]]:
        """Yield the object behind each row that names a global. Finding a class's instances takes the whole heap."""
        for found, row in self._resolved(of_instances=False):
            if not row.is_class:
                yield found, row
            elif whole_heap:
                yield from ((instance, row) for instance in rare_instances((found,)))

    def owner_rows(self) -> list[tuple[type, KnownHolder]]:
        """Return the class behind each row that names attributes."""
        return [pair for pair in self._resolved(of_instances=True) if safe_read.is_a(pair[0], type)]

    def _resolved(self, *, of_instances: bool) -> Iterator[tuple[Any, KnownHolder]]:
        for row in self.rows:
            if bool(row.attributes) == of_instances:
                found = safe_read.loaded(row.path)
                if found is not safe_read.MISSING and found is not None:
                    yield found, row


TABLE = HolderTable()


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
    reason = reason or "The project lists this holder as known."
    row = KnownHolder(path, "library" if kind == "library" else "first-use", reason, way_out, versions, names)
    TABLE.remove(row)
    TABLE.rows += (row,)
    return row


unregister_holder = TABLE.remove
