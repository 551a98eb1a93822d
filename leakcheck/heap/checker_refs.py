"""The checker's own references, which must never count as holding anything."""

from typing import Any


class Own:
    """Base of every class of ours that refers to the program's objects. No path runs through an instance."""

    __slots__ = ()


class Objects(list[Any], Own):
    """A list of the program's objects.

    Pass objects around in one of these, never bare: Python 3.10 keeps each argument on the caller's stack too,
    where the search cannot see it and would take it for a reference from native code.
    """

    __slots__ = ()
