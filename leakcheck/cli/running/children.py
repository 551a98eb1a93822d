"""The processes below this one, seen from the outside: their memory, and the way to stop them."""

import contextlib
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass

import psutil

from leakcheck.cli.running import names
from leakcheck.meters.process import shared_memory
from leakcheck.unpatched import read_file, system, time

# Children are read this often, unless that would take more than this share of a core.
_PERIOD, _SHARE = 0.25, 0.01
_STOP_SECONDS = 5.0  # for a child's own handler of SIGTERM
_GONE = (psutil.Error, OSError)


@dataclass
class Child:
    """The process memory of one child, from when it was first seen."""

    name: str
    pid: int
    first_seen: float
    start: int
    peak: int = 0
    end: int = 0
    seconds: float = 0.0
    is_helper: bool = False
    """Whether it is multiprocessing's own, and runs none of the program."""


class Children:
    """Keeps a list of the processes below this one, running and ended, with their memory."""

    def __init__(self) -> None:
        self._running: dict[psutil.Process, Child] = {}
        self._ended: list[Child] = []
        self._read_at = self._weigh_at = 0.0

    def read(self, seconds: float) -> None:
        if seconds < self._read_at:
            return
        started, earlier, running = time.thread_time(), self._running, {}
        for process in _descendants():
            with contextlib.suppress(*_GONE):
                if level := _memory(process):  # a zombie has none
                    child = earlier.get(process) or Child("", process.pid, seconds, level)
                    child.name, child.is_helper = _identify(process)  # it changes at an exec
                    child.peak, child.end, child.seconds = (
                        max(child.peak, level),
                        level,
                        seconds - child.first_seen,
                    )
                    running[process] = child
        self._ended += [
            child for process, child in earlier.items() if process not in running and child.seconds
        ]
        self._running = running
        self._read_at = seconds + max(_PERIOD, (time.thread_time() - started) / _SHARE)

    def others(self, followed: Collection[int]) -> list[Child]:
        """Return those that were seen more than once and are not among the `followed`."""
        self._ended = [child for child in self._ended if child.pid not in followed]
        everyone = (*self._ended, *self._running.values())
        return [c for c in everyone if c.seconds and not c.is_helper and c.pid not in followed]

    def total_above(self, limit: int, own: int, seconds: float) -> int | None:
        """Return the process memory of the whole run if it is above `limit`. `own` is that of this process."""
        if own > limit:
            return own + sum(child.end for child in self._running.values())
        if own + sum(child.end for child in self._running.values()) <= limit or seconds < self._weigh_at:
            return None
        # Forks share pages, which that sum counts once for each. The true share is slow to read.
        started = time.thread_time()
        levels = {psutil.Process(): own, **{process: child.end for process, child in self._running.items()}}
        total = sum(_share(process, level) for process, level in levels.items())
        self._weigh_at = seconds + max(_PERIOD, (time.thread_time() - started) / (10 * _SHARE))
        return total if total > limit else None


def is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except _GONE:
        return False


def stop_all() -> None:
    """End the program's children. The resource tracker stays, to clean up after them."""
    processes = _of_the_program()
    for process in processes:
        with contextlib.suppress(*_GONE):
            process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    while any(is_running(process.pid) for process in processes) and time.monotonic() < deadline:
        time.sleep(_PERIOD / 10)
    for process in {*processes, *_of_the_program()}:  # a pool replaces the workers that it loses
        with contextlib.suppress(*_GONE):
            process.kill()  # psutil first checks that the id has not been reused


def _of_the_program() -> list[psutil.Process]:
    found = []
    for process in _descendants():
        with contextlib.suppress(*_GONE):
            if not names.runs_helper(process.cmdline(), "resource_tracker"):
                found.append(process)
    return found


def _descendants() -> list[psutil.Process]:
    if sys.platform == "linux":
        try:  # this reaps nothing, and spares a program without children all the rest
            system.waitid(system.P_ALL, 0, system.WEXITED | system.WNOHANG | system.WNOWAIT)
        except ChildProcessError:
            return []
        if system.access("/proc/thread-self/children", system.R_OK):
            return _listed_below(system.getpid())
    return list(psutil.Process().children(recursive=True))  # it reads every process of the machine


def _listed_below(pid: int) -> list[psutil.Process]:
    found = []
    with contextlib.suppress(OSError):
        for thread in system.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(*_GONE):
                for child in map(int, read_file(f"/proc/{pid}/task/{thread}/children").split()):
                    found += [psutil.Process(child), *_listed_below(child)]
    return found


def _memory(process: psutil.Process) -> int:
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0)) + shared_memory(process.pid)


def _share(process: psutil.Process, level: int) -> int:
    try:
        return min(level, int(getattr(process.memory_full_info(), "pss", level)))
    except psutil.NoSuchProcess:
        return 0
    except _GONE:
        return level


def _identify(process: psutil.Process) -> tuple[str, bool]:
    words = process.cmdline() or [process.name()]
    program = os.path.basename(words[0])
    is_helper = names.runs_helper(words, "resource_tracker") or names.runs_helper(words, "forkserver")
    return names.command_name(words) if program.lower().startswith("python") else program, is_helper
