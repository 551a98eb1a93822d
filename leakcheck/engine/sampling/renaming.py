"""Recognises a holder under another name, by the objects that it holds."""

from collections.abc import Iterator, Mapping

from leakcheck.engine.holders.snapshot import Holder

Members = Mapping[Holder, set[int]]
"""The ids of each holder's objects."""


def renamed(before: Members, now: Members, lasting: set[int]) -> Iterator[tuple[Holder, Holder]]:
    """Yield (old, new) where a name has gone, and a new one has most of its objects.

    A local goes by the name that the nearest running function has for it, so `main().<local trainer>.losses` is
    `step().<local self>.losses` in the next sample. `lasting` has the ids that mean the same object in both.
    """
    gone = {holder: members for holder, members in before.items() if holder not in now}
    owners = {member: holder for holder, members in gone.items() for member in members & lasting}
    for new, members in now.items():
        if new not in before:
            candidates = {owners[member] for member in members if member in owners}
            for old in sorted(candidates, key=lambda holder: (-len(gone[holder]), holder)):
                if 2 * len(gone[old] & members & lasting) > len(gone[old]):
                    yield old, new
                    break
