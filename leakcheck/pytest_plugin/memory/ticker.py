"""A thread that does one small job again and again, out of the tests' sight."""

from _thread import allocate_lock, start_new_thread
from collections.abc import Callable

from leakcheck.heap.checker_refs import Own
from leakcheck.meters.hooks import paused


class Ticker(Own):
    """A `threading.Thread` would show in `threading.enumerate()`, and get the tests' trace functions."""

    def __init__(self, seconds: float, job: Callable[[], None]) -> None:
        self._seconds, self._job = seconds, job
        self._go_on, self._running = allocate_lock(), allocate_lock()
        self._go_on.acquire()
        self._running.acquire()
        start_new_thread(self._run, ())

    def _run(self) -> None:
        try:
            with paused():  # no check of host memory may charge a test with what the job allocates
                while not self._go_on.acquire(timeout=self._seconds):
                    self._job()
        finally:
            self._running.release()

    def stop(self) -> None:
        """Wait for the thread to end. Call it once."""
        self._go_on.release()
        self._running.acquire()
