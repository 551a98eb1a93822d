"""Which of the user's functions were running at each sample."""

import sys
import threading
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from leakcheck.engine.holders.naming import is_library_frame
from leakcheck.engine.sampling.history import Moment
from leakcheck.heap.stacks import module_of, other_stacks, outward

_MOST = 0.6  # a function was running during a rise if it is in this share of the rise's samples


class Phases:
    """Tells loading data from leaking, for a reader: both look like growth that stopped."""

    def __init__(self) -> None:
        self._stacks: dict[float, list[str]] = {}

    def note(self, moment: Moment) -> None:
        others = other_stacks()
        main = others.pop(threading.main_thread().ident or 0, None) or outward(sys._getframe(1))
        frames = [*main, *(frame for stack in others.values() for frame in stack)]
        names = (frame.f_code.co_name for frame in frames if not is_library_frame(frame))
        self._stacks[moment.clock] = list(dict.fromkeys(name for name in names if name.isidentifier()))

    def during(self, rise: Sequence[Moment]) -> str:
        """Return " while train() was running", or nothing. `rise` are the samples that saw more than the last."""
        stacks = [self._stacks.get(moment.clock, []) for moment in rise[:-1] or rise]  # the last is after it
        counts = Counter(name for stack in stacks for name in stack)
        name = next((name for name, count in counts.items() if count >= _MOST * len(stacks)), "")
        return f" while {name}() was running" if name else ""


def is_importing_a_library() -> bool:
    """Whether the main thread, which is not this one, is inside an import that the user's code has asked for."""
    stack = other_stacks().get(threading.main_thread().ident or 0, [])
    return any(module_of(frame) == "importlib._bootstrap" for frame in takewhile(is_library_frame, stack))
