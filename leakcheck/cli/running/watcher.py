"""The thread that looks after a process of the run, and the ways in which that process can end or fork."""

import _thread
import atexit
import contextlib
import functools
import os
from typing import ClassVar, NoReturn

from leakcheck.cli.running import signals
from leakcheck.heap.checker_refs import Own
from leakcheck.unpatched import system, time

_TICK = 0.05  # a program that fills memory at full speed gains some 100 MiB in this time

# A worker's record waits once to be posted and once to be saved. Twice these stay below the promised 5 s and 60 s.
_SHORTEST_PERIOD, _LONGEST_PERIOD, _PERIOD_SHARE = 1.0, 20.0, 1 / 40


class Watcher(Own):
    """A process has one at a time. Subclasses say what happens at each event."""

    current: ClassVar["Watcher | None"] = None
    takes_requests = False

    def __init__(self) -> None:
        self.pid = system.getpid()
        self._started = time.monotonic()
        self._save_at = 0.0
        self._is_over = False
        self.turn = _thread.RLock()
        """Held while a report is made. Whoever ends the process keeps it."""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def watch(self, first_save: float) -> None:
        self._save_at = first_save
        self.take_over()
        _thread.start_new_thread(self._run, ())  # unlike a `threading.Thread`, the program does not see it
        signals.catch(with_requests=self.takes_requests)

    def take_over(self) -> None:
        _install_hooks()
        if (earlier := Watcher.current) is not None:  # one run of leakcheck has started another
            earlier.close()
        Watcher.current = self

    def _run(self) -> None:
        is_halted = False
        while not self._is_over:
            time.sleep(_TICK)
            if signals.is_terminated() and not is_halted:
                is_halted = True
                signals.halt()  # another thread may be writing the report, and needs the time
            if self.turn.acquire(blocking=False):
                try:
                    with contextlib.suppress(Exception):  # such as a full disk; the next tick tries again
                        self._tick()
                finally:
                    self.turn.release()

    def _tick(self) -> None:
        if self._is_over:
            return
        if signals.is_terminated():
            try:
                signals.halt()
                self.on_sigterm()
            finally:
                self.close()
        signals.catch(with_requests=self.takes_requests)
        self.on_tick()
        if (seconds := self.seconds) >= self._save_at and not self._is_over:
            self._save_at = seconds + min(max(seconds * _PERIOD_SHARE, _SHORTEST_PERIOD), _LONGEST_PERIOD)
            self.save()

    def close(self) -> None:
        """Stop watching. If SIGTERM has come, the process now dies of it."""
        with self.turn:
            try:
                if not self._is_over:
                    self._is_over = True
                    self.clean_up()
            finally:
                if Watcher.current is self:
                    Watcher.current = None
                    signals.release()

    def on_tick(self) -> None:
        """Look at the process, many times a second."""

    def save(self) -> None:
        """Leave a report that will do if the process is killed."""

    def on_sigterm(self) -> None:
        """Make the last report. The process then dies."""

    def on_exit(self) -> None:
        """The process is about to end, and no other report will be made."""

    def on_fork(self) -> None:
        """This is the child, which has none of the threads."""

    def clean_up(self) -> None:
        """Undo all that was set up."""


def _before_exit() -> None:
    watcher = Watcher.current
    if watcher is not None and watcher.pid == system.getpid():
        signals.spare_main_thread()
        with contextlib.suppress(Exception, KeyboardInterrupt), watcher.turn:
            try:
                if Watcher.current is watcher:
                    watcher.on_exit()
            finally:
                watcher.close()


def _after_fork() -> None:
    watcher, Watcher.current = Watcher.current, None
    if watcher is not None:
        signals.release()
        with contextlib.suppress(Exception):  # the report lists it as a child that was not followed
            watcher.on_fork()


@functools.cache
def _install_hooks() -> None:
    """multiprocessing ends every forked worker with `os._exit`, which has no hook."""
    real_exit = os._exit

    @functools.wraps(real_exit)
    def exit_after_report(status: int) -> NoReturn:
        try:
            _before_exit()
        finally:
            real_exit(status)

    exit_after_report.__module__ = "os"  # so that it can still be pickled
    os._exit = exit_after_report
    if hasattr(system, "register_at_fork"):
        system.register_at_fork(after_in_child=_after_fork)


def report_at_exit() -> None:
    """Also call `on_exit` when Python ends in the ordinary way."""
    atexit.unregister(_before_exit)
    atexit.register(_before_exit)
