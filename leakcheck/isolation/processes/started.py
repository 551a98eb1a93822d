"""The parent's handles on the processes that it has started. Each leads a process group of its own."""

import signal
import sys
from contextlib import ExitStack, suppress
from marshal import dumps as marshalled
from subprocess import _args_from_interpreter_flags  # type: ignore[attr-defined]

from leakcheck.isolation import disk
from leakcheck.isolation.messages import Load, Origin
from leakcheck.isolation.processes import janitor as janitor_script
from leakcheck.isolation.processes.channel import Channel
from leakcheck.isolation.processes.janitor import kill_group
from leakcheck.isolation.processes.launch import Interpreter
from leakcheck.isolation.spool import STREAMS, Spool
from leakcheck.unpatched import pickle, system

_FLAGS = _args_from_interpreter_flags()
_NOTHING = "nul" if sys.platform == "win32" else "/dev/null"
_BOOT = """\
import marshal, os, sys
if os.name == "posix":
    os.setsid()
with open(sys.argv[1], "rb") as file:
    folder, sys.path[:], order = marshal.load(file)
os.chdir(folder)
from leakcheck.isolation.processes.server import main
main(order)
"""


class Janitor:
    """The parent's end of janitor.py."""

    def __init__(self, folder: str, origin: Origin) -> None:
        theirs, self._pipe = system.pipe()
        with disk.closing(theirs), disk.closing(system.open(_NOTHING, system.O_WRONLY)) as nothing:
            arguments = ["-I", "-S", janitor_script.__file__, folder]
            self._process = Interpreter(arguments, origin.environ, [theirs, nothing, nothing])

    def watch(self, pid: int) -> None:
        self._tell(f"+{pid}")

    def forget(self, pid: int) -> None:
        self._tell(f"-{pid}")

    def close(self) -> None:
        with disk.closing(self._pipe):
            self._tell("end")
        self._process.wait()

    def _tell(self, line: str) -> None:
        with suppress(OSError):
            system.write(self._pipe, f"{line}\n".encode())


class Process:
    """A process that the parent can wait for and kill, however it was started."""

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
                system.kill(self.pid, number)

    def kill(self) -> None:
        """Kill it and what it has spawned."""
        if self._janitor is not None:
            kill_group(self.pid)
            self._janitor.forget(self.pid)
            self._janitor = None

    def close(self) -> None:
        raise NotImplementedError


class Spawned(Process):
    """A fresh interpreter: a module process that runs one job, or a server that gets a channel as its input."""

    def __init__(self, order: Load | Channel, origin: Origin, spool: Spool, janitor: Janitor) -> None:
        path = spool.path("order")
        task = pickle.dumps((origin.argv, order if isinstance(order, Load) else None))
        disk.append(path, marshalled((origin.cwd, origin.path, task)))
        with ExitStack() as stack:
            stdin = system.open(_NOTHING, system.O_RDWR) if isinstance(order, Load) else order.detach()
            streams = [stack.enter_context(disk.closing(each)) for each in (stdin, *map(spool.open, STREAMS))]
            self._interpreter = Interpreter([*_FLAGS, "-u", "-c", _BOOT, path], origin.environ, streams)
        super().__init__(self._interpreter.pid, janitor)

    def wait(self, seconds: float) -> bool:
        self.status = self._interpreter.wait(seconds)
        return self.status is not None

    def kill(self) -> None:
        if sys.platform != "win32":
            self.signal(signal.SIGKILL)  # it may be too young to lead its group
        super().kill()

    def close(self) -> None:
        self.kill()
        self.status = self._interpreter.wait()


class Forked(Process):
    """A fork of the process on the other end of `maker`. It waits for a message on `channel`."""

    def __init__(self, maker: Channel, janitor: Janitor) -> None:
        self.channel, theirs = Channel.pair()
        self._maker = maker
        self._asked = False
        try:
            with disk.closing(theirs.detach()) as descriptor:
                maker.send(("fork",), passing=descriptor)
            answer = maker.receive()
            if isinstance(answer, OSError):
                raise answer
        except BaseException:
            self.channel.close()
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
        self.channel.close()
        if not self._asked:
            self._asked = True
            with suppress(EOFError):
                self._maker.send(("reap", self.pid))
