"""The parent's watch over one child, from its start to its end."""

import math
import signal
from contextlib import suppress

from leakcheck.isolation import coverage, events
from leakcheck.isolation.processes.crash import Crash, describe_status, read_crash
from leakcheck.isolation.processes.module_process import DUMP_SIGNAL
from leakcheck.isolation.processes.started import Process
from leakcheck.isolation.spool import Reader, Spool
from leakcheck.unpatched import time

#: A test's time-out does not count imports. They get this much on top of it.
IMPORT_SECONDS = 120.0
#: What a child gets after Ctrl-C to tear its fixtures down.
GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.05  # often enough for output to look live
_DUMP_SECONDS = 1.0  # what a child that timed out gets to write its stacks down


class Watch:
    """Follows one child to its end: shows its output, passes its events on and enforces its time-out."""

    def __init__(
        self, child: Process, spool: Spool, timeout: float | None, listener: events.Listener
    ) -> None:
        #: The frameworks that the child had imported when it ended.
        self.frameworks: list[str] = []
        #: Set if the import started the runtime before the devices could be configured. See `Load.early`.
        self.too_late: dict[str, str] | None = None
        #: The process that forked the child has died.
        self.orphaned = False
        #: The devices were found to be as the test asked.
        self.proved = False
        self._child = child
        self._spool = spool
        self._reader = Reader(spool)
        self._listener = listener
        self._timeout = timeout or math.inf
        self._deadline = time.monotonic() + self._timeout + IMPORT_SECONDS
        self._finished = False
        self._interrupted = False

    def until_the_end(self) -> Crash | None:
        """Pass the child's events to the listener. Nothing is left of the child afterwards."""
        try:
            cause = self._follow()
        except KeyboardInterrupt:
            self._child.signal(signal.SIGINT)  # the terminal's did not reach its process group
            with suppress(EOFError):
                self._child.wait(GRACE_SECONDS)
            raise
        finally:
            self._child.close()
        self._relay()
        if self._interrupted:
            raise KeyboardInterrupt
        if cause is None:
            return None
        return read_crash(f"The test's process {cause}.", self._spool, self._reader.starts)

    def _follow(self) -> str | None:
        try:
            while not self._child.wait(_POLL_SECONDS):
                self._relay()
                if time.monotonic() > self._deadline:
                    self._stop()
                    return f"timed out after {self._timeout:g} s{self._when()}"
        except EOFError:
            self.orphaned = True
            return "was stopped, because the process that forked it died"
        self._relay()
        assert self._child.status is not None
        if self._child.status == 0 and (self._finished or self.too_late is not None):
            return None
        return describe_status(self._child.status) + self._when()

    def _stop(self) -> None:
        if DUMP_SIGNAL is not None:
            self._child.signal(DUMP_SIGNAL)
            self._child.wait(_DUMP_SECONDS)
        self._child.kill()
        while not self._child.wait(_DUMP_SECONDS):
            pass

    def _when(self) -> str:
        if self._reader.starts is None:
            return " before the test began"
        return " after the test had ended" if self._finished else ""

    def _relay(self) -> None:
        for event in self._reader.news():
            match event:
                case events.Output():
                    event.show()
                case events.Started():
                    self._deadline = time.monotonic() + self._timeout
                case events.Ended(frameworks):
                    self._finished, self.frameworks = True, frameworks
                    self._deadline += GRACE_SECONDS  # for the exit handlers of a test that only just made it
                case events.DevicesTooLate(settings):
                    self.too_late = settings
                case events.DevicesProved():
                    self.proved = True
                case events.Interrupted():
                    self._interrupted = True
                case events.Covered(data):
                    coverage.merge(data)
                case _:
                    self._listener(event)
