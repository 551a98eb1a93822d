"""Keeps the --leakcheck-json file current while the tests run, so that a kill leaves a report."""

import contextlib
import stat
from _thread import RLock
from collections.abc import Callable
from json import JSONEncoder
from pathlib import Path

import pytest

from leakcheck.meters.hooks import paused
from leakcheck.pytest_plugin.memory.ticker import Ticker
from leakcheck.reports import json_format
from leakcheck.reports.model import ReportData
from leakcheck.unpatched import system, time, write_and_close

_TICK_SECONDS = 0.5
_REFRESH_SECONDS = 2.0  # with a tick and the writing itself, well within the 5 s that the manual promises
_SHARE_OF_TIME = 0.02  # that may go into writing as tests start; beyond it, the thread catches up
_ALLOWANCE_SECONDS = 0.25  # before that share applies
_encode = JSONEncoder(allow_nan=False).encode


class LiveReport:
    """The plugin that writes the file as each test starts, and from a thread during a long one.

    It calls nothing that a test or a wide fixture could have patched, so it cannot use `write_atomically`.
    """

    def __init__(self, path: Path, so_far: Callable[[], ReportData]) -> None:
        self._path, self._so_far = path.resolve(), so_far
        self._target = str(self._path)
        self._scratch = str(self._path.with_name(f".leakcheck-{system.urandom(6).hex()}.tmp"))
        self.lock = RLock()
        """Hold it to change what `so_far` reads."""
        self.has_news = True
        self._ticker: Ticker | None = None
        self._running: list[str] = []
        self._body = ""
        self._identity: tuple[int, int] | None = None
        self._began = self._rendered = time.perf_counter()
        self._spent = 0.0
        self._is_behind = False

    def start(self) -> None:
        with contextlib.suppress(OSError):  # the last write reports it
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._path.exists() and not self._path.is_file():
                return  # a pipe or a device gets one report, at the end
            self._identity = self._present_identity()
            self.write(())
            self._ticker = Ticker(_TICK_SECONDS, self._catch_up)

    def stop(self) -> None:
        ticker, self._ticker = self._ticker, None
        if ticker is not None:
            ticker.stop()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logstart(self, nodeid: str) -> None:
        with self.lock:
            self._running.append(nodeid)
            self._is_behind = True
            now = time.perf_counter()
            if self._ticker and self._spent < _ALLOWANCE_SECONDS + _SHARE_OF_TIME * (now - self._began):
                with paused():
                    self.write(self._running)
                self._spent += time.perf_counter() - now

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        with self.lock:
            self._running = [test for test in self._running if test != nodeid]
            self._is_behind = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self.pytest_runtest_logfinish(crashitem)

    def _catch_up(self) -> None:
        with self.lock:
            if self._is_behind or self.has_news or time.perf_counter() - self._rendered > _REFRESH_SECONDS:
                self.write(self._running)

    def write_last(self) -> None:
        """Bring the file up to date for a process that is about to be ended."""
        if self._ticker is not None:
            self.has_news = True
            self.write(self._running)

    def write(self, running: list[str] | tuple[()]) -> None:
        if self.has_news or time.perf_counter() - self._rendered > _REFRESH_SECONDS:
            data = json_format.to_dict(self._so_far())
            del data["running"]
            self._body, self._rendered, self.has_news = _encode(data)[:-1], time.perf_counter(), False
        self._is_behind = False
        with contextlib.suppress(OSError):  # a full disk must not fail a test
            self._replace(f'{self._body}, "running": {_encode(sorted(set(running)))}}}\n'.encode())

    def _present_identity(self) -> tuple[int, int] | None:
        try:
            status = system.stat(self._target)
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

    def _replace(self, content: bytes) -> None:
        """There is no fsync: the file has to outlive the process, not the machine."""
        present = self._present_identity()
        if present is not None and present != self._identity:
            return  # a test has put a file of its own there
        descriptor = system.open(self._scratch, system.O_WRONLY | system.O_CREAT | system.O_TRUNC, 0o666)
        try:
            write_and_close(descriptor, content)
            if present is not None:
                system.chmod(self._scratch, stat.S_IMODE(system.stat(self._target).st_mode))
            system.replace(self._scratch, self._target)
        except BaseException:
            system.unlink(self._scratch)
            raise
        self._identity = self._present_identity()
