"""The parent's handles on the processes that it has started. Each leads a process group of its own."""

import marshal
import os
import pickle
import socket
import subprocess
import sys
from contextlib import suppress

from leakcheck.isolation.janitor import Janitor, kill_group
from leakcheck.isolation.link import Link
from leakcheck.isolation.orders import Load, Origin
from leakcheck.isolation.spool import STREAMS, Spool

_BOOT = """\
import marshal, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:], order = marshal.load(file)
from leakcheck.isolation.server import main
main(order)
"""


class Process:
    pid: int
    #: Set once it has ended: its exit status, or minus the signal that killed it.
    status: int | None = None

    def __init__(self, pid: int, janitor: Janitor) -> None:
        self.pid = pid
        self._janitor: Janitor | None = janitor
        janitor.watch(pid)

    def wait(self, seconds: float) -> bool:
        """Return whether it has ended. Raises EOFError if the process that forked it has died."""
        raise NotImplementedError

    def signal(self, number: int) -> None:
        if self.status is None and sys.platform != "win32":
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        """Kill it and what it has spawned."""
        if self._janitor is not None:
            kill_group(self.pid)
            self._janitor.forget(self.pid)
            self._janitor = None

    def close(self) -> None:
        raise NotImplementedError


class Spawned(Process):
    """A fresh interpreter: a host that runs one job, or a server on the other end of a socket."""

    def __init__(self, order: Load | socket.socket, origin: Origin, spool: Spool, janitor: Janitor) -> None:
        task = order if isinstance(order, Load) else order.fileno()
        path = spool.folder / "order"
        path.write_bytes(marshal.dumps((origin.path, pickle.dumps((origin.argv, task)))))
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        stdout, stderr = map(spool.open, STREAMS)
        try:
            self._popen = subprocess.Popen(
                [sys.executable, *flags, "-u", "-c", _BOOT, str(path)],
                cwd=origin.cwd,
                env=origin.environ,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[task] if isinstance(task, int) else [],
                start_new_session=True,
            )
        finally:
            os.close(stdout)
            os.close(stderr)
        super().__init__(self._popen.pid, janitor)

    def wait(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.status = self._popen.wait(seconds)
        return self.status is not None

    def close(self) -> None:
        self.kill()
        self.status = self._popen.wait()


class Forked(Process):
    """A fork of the process on the other end of `maker`. It waits for a message on `link`."""

    def __init__(self, maker: Link, janitor: Janitor) -> None:
        ours, theirs = socket.socketpair()
        self.link = Link(ours)
        self._maker = maker
        self._asked = False
        try:
            with theirs:
                maker.send(("fork",), passing=theirs)
            answer = maker.receive()
            if isinstance(answer, OSError):
                raise answer
        except BaseException:
            self.link.close()
            raise
        super().__init__(answer, janitor)

    def wait(self, seconds: float) -> bool:
        if not self._asked:
            self._asked = True
            self._maker.send(("wait", self.pid))
        if self.status is None and self._maker.ready(seconds):
            self.status = self._maker.receive()
        return self.status is not None

    def close(self) -> None:
        self.kill()
        self.link.close()
        if not self._asked:
            self._asked = True
            with suppress(EOFError):
                self._maker.send(("reap", self.pid))
