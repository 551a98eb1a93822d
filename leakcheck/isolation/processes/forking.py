"""The loop in which a server or a module process forks on request, and the reasons why it must not."""

import os
import signal
import sys
from contextlib import suppress
from signal import signal as set_handler
from threading import current_thread
from threading import enumerate as all_threads
from typing import Any
from warnings import catch_warnings, simplefilter

from leakcheck.isolation.processes.channel import Channel
from leakcheck.isolation.processes.janitor import kill_group
from leakcheck.tf.startup.process import started
from leakcheck.unpatched import read_file, system

# Threads that no test waits for: they serve xdist workers, watch progress bars, or belong to a debugger.
_IDLE_THREADS = ("pytest_rerunfailures", "tqdm.", "pydevd", "_pydev")


def why_no_fork() -> str | None:
    """Return why this platform needs a fresh interpreter for each test, or None."""
    if not hasattr(os, "fork"):
        return "this platform has no fork"
    if sys.platform != "linux":
        return f"a fork of a process that has loaded TensorFlow is not safe on {sys.platform}"
    return None


def hazard() -> str | None:
    """Return what this process has done that a fork would not survive, as a verb phrase, or None."""
    if reason := started():
        return reason
    for thread in all_threads():
        owner = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
        if thread is not current_thread() and not owner.startswith(_IDLE_THREADS):
            return f"started the thread {thread.name!r}"
    return None


def native_hazard() -> str | None:
    """Like `hazard`, for threads that Python does not know of. Ask `hazard` first."""
    if _native_threads():
        # A library that is ready for forks, as NumPy's BLAS is, stops its threads before one.
        with suppress(OSError):
            if (pid := _fork()) == 0:
                system._exit(0)
            system.waitpid(pid, 0)
    names = _native_threads()
    return f"started a native thread ({names[0]!r})" if names else None


def _native_threads() -> list[str]:
    # The main thread of a fork may still have its parent's native_id.
    known = {str(system.getpid()), *(str(thread.native_id) for thread in all_threads())}
    names = []
    with suppress(OSError):
        for task in sorted(set(system.listdir("/proc/self/task")) - known):
            with suppress(OSError):  # it has ended since it was listed
                names.append(read_file(f"/proc/self/task/{task}/comm").decode(errors="replace").strip())
    return [name for name in names if not name.startswith("jemalloc")]  # it needs none of them


def _fork() -> int:
    with catch_warnings():
        simplefilter("ignore", DeprecationWarning)  # about threads, which have been judged above
        return system.fork()


class Forker:
    """Forks this process whenever the parent asks, and collects the forks' exit statuses."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.forked = False
        self._children: set[int] = set()

    def next_message(self) -> Any:
        """Serve requests about forks, and return any other message, or None when the parent hangs up.

        In a new fork, this returns that fork's first message, with `forked` set and `channel` its own.
        """
        try:
            while True:
                match self.channel.receive():
                    case ("fork",):
                        if self._fork():
                            return self._first_message()
                    case ("wait", pid):
                        self.channel.send(self._reap(pid))
                    case ("reap", pid):
                        self._reap(pid)
                    case other:
                        return other
        except EOFError:
            for pid in list(self._children):
                kill_group(pid)
                self._reap(pid)
            return None

    def _fork(self) -> bool:
        channel = self.channel.take_passed()
        try:
            pid = _fork()
        except OSError as error:
            channel.close()
            self.channel.send(error)
            return False
        if pid == 0:
            self.channel.close()
            self.channel, self.forked, self._children = channel, True, set()
            return True
        channel.close()
        system.setpgid(pid, pid)
        self._children.add(pid)
        self.channel.send(pid)
        return False

    def _first_message(self) -> Any:
        try:
            return self.channel.receive()
        except BaseException:
            system._exit(0)

    def _reap(self, pid: int) -> int:
        self._children.discard(pid)
        return system.waitstatus_to_exitcode(system.waitpid(pid, 0)[1])


def keep_exit_statuses() -> Any:
    """Undo a module's SIGCHLD handler, which would take the children's exit statuses, and return it."""
    return set_handler(signal.SIGCHLD, signal.SIG_DFL)
