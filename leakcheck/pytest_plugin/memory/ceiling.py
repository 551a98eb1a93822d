"""Stops a run whose process has more memory than --leakcheck-max-memory allows, also in the middle of a test."""

import ctypes
from _thread import allocate_lock
from collections.abc import Callable, Generator

import pytest

from leakcheck.meters.process import process_memory
from leakcheck.pytest_plugin.memory.ticker import Ticker
from leakcheck.reports.model import printable
from leakcheck.sizes import format_size
from leakcheck.unpatched import system, thread_id, time

STOPPED = "leakcheck stopped the run"
"""How the reason starts, by which the main process knows it when it comes from an isolated test."""

_POLL_SECONDS = 0.02  # a process can write about 50 MiB of new pages in this time
_GRACE_SECONDS = 2.0  # for the test to come back from native code and run its `finally` blocks
_raise_in_thread = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p)(
    ("PyThreadState_SetAsyncExc", ctypes.pythonapi)
)


class _Reached(KeyboardInterrupt):
    """Neither `except Exception`, unittest nor pytest takes it for the test's own failure."""


class Ceiling:
    """The plugin that watches the process in which tests run. It uses no signal, since tests may handle those."""

    def __init__(self, config: pytest.Config, limit: int, last_words: Callable[[str], str]) -> None:
        """`last_words` saves what it can and returns the text to print, if the process has to be ended."""
        self._limit, self._last_words = limit, last_words
        self._terminal = system.dup(2)  # during a test, pytest captures the descriptor itself
        config.add_cleanup(self._close)
        self._lock = allocate_lock()
        self._ticker: Ticker | None = None
        self._test, self._thread, self._reason = "", 0, ""
        self._deadline = 0.0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        # Not earlier: the process that forks isolated tests must have no thread.
        self._ticker = self._ticker or Ticker(_POLL_SECONDS, self._look)
        result = None
        try:
            self._thread, self._test = thread_id(), item.nodeid
            result = yield
        except _Reached:
            pass
        finally:
            with self._lock:
                self._test = ""
                if self._reason:
                    _raise_in_thread(self._thread, None)  # takes back one that has not arrived
        if reason := self._reason or self._why_to_stop(item.nodeid):
            pytest.exit(reason, pytest.ExitCode.INTERRUPTED)
        return result

    def _why_to_stop(self, test: str) -> str:
        if (level := process_memory()) <= self._limit:
            return ""
        sizes = f"{format_size(level)}, and --leakcheck-max-memory is {format_size(self._limit)}"
        return f"{STOPPED} in {printable(test)}. The process had {sizes}."

    def _look(self) -> None:
        with self._lock:
            if not self._test:
                return
            if not self._reason:
                if reason := self._why_to_stop(self._test):
                    self._reason, self._deadline = reason, time.perf_counter() + _GRACE_SECONDS
                    _raise_in_thread(self._thread, id(_Reached))
            elif time.perf_counter() > self._deadline:
                self._end_the_process()

    def _end_the_process(self) -> None:
        """The test is stuck in native code, or has caught the interruption."""
        try:
            text = self._last_words(f"{self._reason} The test did not stop, so its process was ended.")
            system.write(self._terminal, f"\n{text}\n".encode(errors="backslashreplace"))
        finally:
            system._exit(pytest.ExitCode.INTERRUPTED)

    def _close(self) -> None:
        if self._ticker is not None:
            self._ticker.stop()
        system.close(self._terminal)
