"""Samples a program that knows nothing of it, from a thread of its own."""

import _thread
import contextlib
import sys
from collections.abc import Callable, Iterator

from leakcheck.engine.sampling.history import Moment
from leakcheck.engine.sampling.sampler import Sampler
from leakcheck.heap.checker_refs import Own
from leakcheck.tf import Activity, is_imported
from leakcheck.unpatched import time

_TICK = 0.01
_UNDISTURBED_SECONDS = 0.25


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep the GIL for the length of an ordinary sample.

    If the program ran between the census and the naming of edges, a name that it rebinds in every step, as in
    `x = tf.concat([x, more], 0)`, would never be seen to hold anything.
    """
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_UNDISTURBED_SECONDS)
    try:
        time.sleep(0)  # a thread that is already waiting for the GIL still goes by the old interval
        yield
    finally:
        if sys.getswitchinterval() == _UNDISTURBED_SECONDS:
            sys.setswitchinterval(interval + 1e-9)  # it is cut down to whole microseconds


class Background(Own):
    """Its clock counts the ticks in which the program used TensorFlow.

    By the wall clock, a leak would look like a plateau whenever the program ends by waiting: for Ctrl-C,
    or for the ten seconds in which an allocator that is out of memory tries again.
    """

    def __init__(self, sampler: Sampler, on_sample: Callable[[Moment], None]) -> None:
        self._sampler = sampler
        self._on_sample = on_sample
        self._started = time.perf_counter()
        self._clock = 0.0
        self._own_seconds = 0.0  # left out, so that rates are those of the program alone
        self._stopping = False
        self._running = _thread.allocate_lock()
        self._running.acquire()
        # A `threading.Thread` would show in the program's `threading.enumerate()`, and it might wait for it.
        _thread.start_new_thread(self._run, ())

    def _now(self) -> Moment:
        return Moment(self._clock, round(time.perf_counter() - self._started - self._own_seconds, 3))

    def _run(self) -> None:
        try:
            while not (self._stopping or is_imported()):
                time.sleep(_TICK)
            activity = Activity()
            while not self._stopping:
                if activity.since_last_asked():
                    self._clock += _TICK
                    if self._sampler.schedule.is_due((moment := self._now()).clock):
                        started = time.thread_time()
                        with _undisturbed():
                            self._sampler.sample(moment)
                        self._own_seconds += time.thread_time() - started
                        self._on_sample(moment)
                time.sleep(_TICK)
        finally:
            self._running.release()

    def stop(self) -> Moment:
        """Wait for the thread to end, and return the moment for the last sample."""
        self._stopping = True
        with self._running:
            self._clock += _TICK
            return self._now()
