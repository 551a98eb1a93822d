"""The sampler of this process, shared by the threads that sample, watch and report."""

import _thread
from collections.abc import Callable
from dataclasses import replace

from leakcheck.cli.running.mailbox import Record
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.background import Background
from leakcheck.engine.sampling.history import Moment
from leakcheck.engine.sampling.sampler import Sampler
from leakcheck.engine.sampling.schedule import EVERY_CALL, SECONDS
from leakcheck.heap import imports
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.meters.process import process_memory
from leakcheck.reports.model import ReportData
from leakcheck.tf import is_imported, records_sites, start_sites

# A sample never takes this long. If the lock stays taken, a signal handler has interrupted the thread that has it.
_LOCK_SECONDS = 30


class Sampled(Own):
    """A script or a worker is sampled over seconds, from a thread. A function is sampled by whoever calls it."""

    def __init__(self, subject: str, options: Options, *, by_call: bool = False) -> None:
        self.subject, self._by_call = subject, by_call
        self.sampler = (
            Sampler("call", EVERY_CALL, options) if by_call else Sampler("second", SECONDS, options)
        )
        self.calls = 0
        self.advice = "Let it use TensorFlow for longer, or give its step as module:function."
        self._lock = _thread.allocate_lock()
        self._background: Background | None = None
        self._last: Record | None = None
        self._has_tensorflow, self._start_level, self._start_clock = is_imported(), process_memory(), 0.0
        self._gained = 0
        if options.creation_sites:
            _record_sites_once_imported()

    def start(self, on_sample: Callable[[Moment], None] = lambda moment: None, delay: float = 0.0) -> None:
        self._background = Background(self.sampler, on_sample, self._lock, delay)

    def _now(self) -> Moment:
        return self._background.now() if self._background else Moment(self.calls, self.calls)

    def sample(self) -> None:
        with self._lock:
            self.sampler.sample(self._now())

    def read_level(self) -> int:
        """Return the process memory, and note what has been gained since TensorFlow was imported."""
        level = process_memory()
        if not self._has_tensorflow and is_imported():
            self._has_tensorflow, self._start_level, self._start_clock = True, level, self._now().clock
            self._gained = 0
        self._gained = max(self._gained, level - self._start_level)
        return level

    def _record(self, judge: Callable[[Moment], ReportData], *, is_last: bool = False) -> Record:
        if not self._lock.acquire(timeout=_LOCK_SECONDS):
            raise TimeoutError("a sample did not end")
        try:
            if self._last is not None:
                return self._last
            self.read_level()
            moment = self._now()
            record = Record(
                judge(moment), self._has_tensorflow, self._gained, moment.clock - self._start_clock
            )
            self._last = record if is_last else None
            return record
        finally:
            self._lock.release()

    def interim(self, *, is_last: bool = False) -> Record:
        """Judge the samples so far."""
        if is_last:
            self.stop()
        return self._record(lambda moment: self.sampler.interim(self.subject, moment), is_last=is_last)

    def full(self, *, is_last: bool, ended_frames: Objects | None = None) -> Record:
        """Take a full sample and judge. After the last one, every report is that one."""
        if is_last:
            self.stop()
        lists_all = is_last and not self._by_call
        return self._record(
            lambda moment: self.sampler.report(
                self.subject, moment, lists_all=lists_all, advice=self.advice, ended_frames=ended_frames
            ),
            is_last=is_last,
        )

    def glance(self) -> Record:
        """Say how the process is doing, with no report."""
        self.read_level()
        busy = self._now().clock - self._start_clock
        return Record(ReportData(self.subject, checked=0), self._has_tensorflow, self._gained, busy)

    def stop(self) -> None:
        if self._background:
            self._background.stop()

    def close(self) -> None:
        self.stop()
        if self._lock.acquire(timeout=_LOCK_SECONDS):
            try:
                self.sampler.close()
            finally:
                self._lock.release()

    def close_in_fork(self) -> None:
        """The threads are missing from a fork, and their locks may stay taken."""
        if self._background:
            self._background.forget_in_fork()
        self.sampler.close()


def for_programs(options: Options) -> Options:
    return replace(options, host=True)


def _record_sites_once_imported() -> None:
    """Importing TensorFlow here would come before the settings that the program puts in its environment."""

    def listener(module: str) -> Callable[[], None]:
        return start

    def start() -> None:
        if is_imported():
            imports.stop_listening(listener)
            if not records_sites():
                start_sites()

    imports.listen(listener)
    start()
