"""A signal handler's exception can land in any `try` of ours. It is the program's, and must get through."""

import itertools
import signal
import traceback
from types import FrameType
from typing import Any


def reraise_from_handler(error: BaseException) -> None:
    """Raise `error` again if a signal handler raised it. Call this first wherever an error is swallowed."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    try:
        if any(_is_handler(frame, outer) for outer, frame in itertools.pairwise(frames)):
            raise error
    finally:
        del error, frames  # they lead back to this frame, and the cycle would keep the caller's locals alive


def _is_handler(frame: FrameType, interrupted: FrameType) -> bool:
    """A handler may have deleted its arguments or uninstalled itself, so either sign will do."""
    values: list[Any] = []
    for value in frame.f_locals.values():
        values += value if type(value) is tuple else [value]
    if any(type(number) is int and given is interrupted for number, given in itertools.pairwise(values)):
        return True
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    return any(getattr(getattr(h, "func", h), "__code__", None) is frame.f_code for h in handlers)
