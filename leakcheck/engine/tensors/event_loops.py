"""What asyncio holds for a moment, or until a test runner closes the loop."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from leakcheck.engine.tensors.runners import locals_of
from leakcheck.heap import safe_read
from leakcheck.unpatched import gc


def last_handles() -> Iterator[Any]:
    """Yield the callback that woke the running task, and those that are about to pass a result on."""
    futures = safe_read.loaded_types("asyncio.Future")
    for loop in locals_of("asyncio.base_events", "_run_once", "self"):
        yield from (h for h in list(loop._ready) if any(safe_read.is_a(a, futures) for a in h._args or ()))
    for handle in locals_of("asyncio.events", "_run", "self"):
        yield handle
        if handle._args:  # the call in flight has a tuple of its own, on a stack that cannot be read
            callback = handle._callback
            yield from (t for t in gc.get_referrers(callback) if type(t) is tuple and t[0] is callback)


def closed_after_test(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the loop of each `asyncio.Runner` among `values`, and the tasks that it will cancel."""
    for value in values:
        if safe_read.is_a(value, safe_read.loaded_types("asyncio.Runner")) and value._loop is not None:
            yield value._loop
            yield from sys.modules["asyncio"].all_tasks(value._loop)
