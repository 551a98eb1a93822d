"""The frames that threads are running."""

import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from leakcheck.heap import _native
from leakcheck.unpatched import thread_id


def other_stacks() -> dict[int, list[FrameType]]:
    """Return the frames of every other thread, innermost first."""
    stacks = _native.thread_stacks()
    del stacks[thread_id()]
    return stacks


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame of this thread and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    name = dict.get(frame.f_globals, "__name__")
    return name if type(name) is str else "?"


def local_variables(frame: FrameType) -> dict[str, Any]:
    """Return a function frame's locals, with a cell for each that a closure shares.

    `f_locals` would leave a snapshot on the frame that keeps the values alive.
    """
    code = frame.f_code
    cells = code.co_cellvars
    if sys.version_info >= (3, 11):  # an argument that is also a cell has one slot, not two
        cells = tuple(name for name in cells if name not in code.co_varnames)
    names = (*code.co_varnames, *cells, *code.co_freevars)
    return dict(zip(names, _native.frame_slots(frame), strict=False))


def thread_name(frame: FrameType) -> str | None:
    """Return the name of the thread that is running `frame`, or None if none is."""
    for ident, stack in (*other_stacks().items(), (thread_id(), outward(sys._getframe(1)))):
        if any(running is frame for running in stack):
            return next((t.name for t in threading.enumerate() if t.ident == ident), "without a name")
    return None
