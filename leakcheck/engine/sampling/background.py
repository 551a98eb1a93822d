"""Samples a program that knows nothing of it, from a thread of its own."""

import _thread
import contextlib
import sys
from collections.abc import Callable, Iterator

from leakcheck.engine.sampling.history import Moment
from leakcheck.engine.sampling.phases import is_importing_a_library
from leakcheck.engine.sampling.sampler import Sampler
from leakcheck.heap.checker_refs import Own
from leakcheck.tf import Activity, is_imported
from leakcheck.unpatched import time

_TICK = 0.01
_UNDISTURBED_SECONDS = 0.25
# Waking for every tick costs 2%, so a program that is always busy gets fewer.
_STEADY_TICKS, _STRIDE = 300, 10


class Background(Own):
    """Its clock counts the ticks in which the program used TensorFlow, or its memory moved.

    By the wall clock, a leak would look like a plateau whenever the program ends by waiting: for Ctrl-C,
    or for the ten seconds in which an allocator that is out of memory tries again.
    """

    def __init__(
        self,
        sampler: Sampler,
        on_sample: Callable[[Moment], None],
        lock: _thread.LockType,
        delay: float = 0.0,
    ) -> None:
        """It holds `lock` while it uses the sampler. It takes no sample in the first `delay` seconds."""
        self._sampler, self._on_sample, self._lock, self._delay = sampler, on_sample, lock, delay
        self._started = time.perf_counter()
        self._clock = 0.0
        self._busy_ticks, self._tick_seconds = 0, 0.0
        """The busy ticks since the last pause, and how long it took to count `_STEADY_TICKS` of them."""
        self._own_seconds = 0.0  # left out, so that rates are those of the program alone
        self._interval = sys.getswitchinterval()
        self._stopping = False
        # A `threading.Thread` would show in the program's `threading.enumerate()`, and it might wait for it.
        _thread.start_new_thread(self._run, ())

    def now(self) -> Moment:
        """Return the moment for a report. It comes after that of every sample."""
        return self._moment(self._clock + _TICK / 2)

    def _moment(self, clock: float) -> Moment:
        return Moment(clock, round(time.perf_counter() - self._started - self._own_seconds, 3))

    def _run(self) -> None:
        activity, idle_ticks = Activity(), 0
        while not self._stopping:
            started = time.perf_counter()
            # A tick takes longer than its sleep, by the wait for the GIL. A stride must stand for as long a time.
            ticks = _STRIDE if self._busy_ticks >= _STEADY_TICKS else 1
            time.sleep(_TICK + (ticks - 1) * self._tick_seconds / _STEADY_TICKS)
            with self._lock, contextlib.suppress(Exception):  # a MemoryError is not ours to print
                is_busy = not self._stopping and self._is_busy(activity, ticks)
                idle_ticks = 0 if is_busy else idle_ticks + ticks
                self._tick_seconds += (time.perf_counter() - started) * (ticks == 1)
                if is_busy:
                    self._busy_ticks += 1
                    self._clock += _TICK * ticks
                    self._sample_if_due()
                elif idle_ticks >= _STRIDE:
                    self._busy_ticks, self._tick_seconds = 0, 0.0

    def _is_busy(self, activity: Activity, ticks: int) -> bool:
        is_moving = self._sampler.read_level(ticks)
        if is_imported():
            is_active = activity.since_last_asked() or is_moving
        else:  # the seconds of TensorFlow's import would thin out the samples of a short run that follows
            is_active = is_moving and "tensorflow" not in sys.modules
        if not is_active or time.perf_counter() - self._started < self._delay:
            return False
        # The account starts when the program's imports are over.
        return bool(self._sampler.sample_count) or not is_importing_a_library()

    def _sample_if_due(self) -> None:
        if self._sampler.schedule.is_due((moment := self._moment(self._clock)).clock):
            started = time.thread_time()
            with self._undisturbed():
                self._sampler.sample(moment)
            self._own_seconds += time.thread_time() - started
            self._on_sample(moment)

    @contextlib.contextmanager
    def _undisturbed(self) -> Iterator[None]:
        """Keep the GIL for the length of an ordinary sample.

        If the program ran between the census and the naming of edges, a name that it rebinds in every step, as in
        `x = tf.concat([x, more], 0)`, would never be seen to hold anything.
        """
        self._interval = sys.getswitchinterval()
        sys.setswitchinterval(_UNDISTURBED_SECONDS)
        try:
            time.sleep(0)  # a thread that is already waiting for the GIL still goes by the old interval
            yield
        finally:
            self._restore_interval()

    def _restore_interval(self) -> None:
        if sys.getswitchinterval() == _UNDISTURBED_SECONDS:
            sys.setswitchinterval(self._interval + 1e-9)  # it is cut down to whole microseconds

    def stop(self) -> None:
        """Take no more samples. Whoever next gets the lock has the sampler alone."""
        self._stopping = True

    def forget_in_fork(self) -> None:
        """Undo what the thread, which a fork does not have, was in the middle of."""
        self._restore_interval()
