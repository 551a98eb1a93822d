"""Starts an interpreter without `subprocess`, which a test may have mocked, and which runs on `os` and `time`."""

import math
import sys

from leakcheck.unpatched import system, time

_PYTHON = sys.executable
_POLL_SECONDS = 0.005  # small beside the time that an interpreter takes to start


class Interpreter:
    """A new Python process."""

    def __init__(self, arguments: list[str], environ: dict[str, str], streams: list[int]) -> None:
        """`streams` become its input, output and errors. It has to start a session of its own."""
        self._status: int | None = None
        command = [_PYTHON, *arguments]
        if sys.platform == "win32":  # it has no posix_spawn
            from subprocess import Popen

            self._popen = Popen(command, env=environ, stdin=streams[0], stdout=streams[1], stderr=streams[2])
            self.pid = self._popen.pid
        else:
            actions = [(system.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(streams)]
            self.pid = system.posix_spawn(_PYTHON, command, environ, file_actions=actions)

    def wait(self, seconds: float = math.inf) -> int | None:
        """Return its exit status, minus the signal that killed it, or None if it still runs after that long."""
        deadline = time.monotonic() + seconds
        while self._status is None:
            self._status = self._poll()
            if self._status is not None or time.monotonic() >= deadline:
                break
            time.sleep(_POLL_SECONDS)
        return self._status

    def _poll(self) -> int | None:
        if sys.platform == "win32":
            return self._popen.poll()
        try:
            pid, status = system.waitpid(self.pid, system.WNOHANG)
        except ChildProcessError:  # SIGCHLD is ignored, or its handler has taken the status
            return 0
        return system.waitstatus_to_exitcode(status) if pid else None
