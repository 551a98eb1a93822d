"""Notices the imports that run during a check, so that what they make is not charged to the test."""

import importlib
from collections.abc import Callable
from typing import Any

from leakcheck.heap import _native
from leakcheck.unpatched import thread_id

Listener = Callable[[str], Callable[[], None]]
"""Called with a module's name when its import starts. Returns what to call when the import ends."""

# An import has no public hook for its end. This function runs a module's code, and only on a real first import.
_machinery: Any = importlib._bootstrap
_load = _machinery._load_unlocked
_listeners: list[Listener] = []
_importing: set[int] = set()


def _started(spec: Any) -> list[Callable[[], None]] | None:
    if thread_id() in _importing:
        return None
    endings = [listener(spec.name) for listener in tuple(_listeners)]
    _importing.add(thread_id())
    return endings


def _ended(endings: list[Callable[[], None]] | None) -> None:
    if endings is not None:
        _importing.discard(thread_id())
        for ending in reversed(endings):
            ending()


_watched_load = _native.bracket(_load, _started, _ended)


def is_importing() -> bool:
    """Whether this thread is inside an import that a listener was told of."""
    return thread_id() in _importing


def listen(listener: Listener) -> None:
    """Tell `listener` of each outermost import from now on."""
    _listeners.append(listener)
    if _machinery._load_unlocked is _load:
        _machinery._load_unlocked = _watched_load


def stop_listening(listener: Listener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)
    if not _listeners and _machinery._load_unlocked is _watched_load:
        _machinery._load_unlocked = _load
