"""Makes a fork look like a process that has just imported the test module itself."""

import atexit
import os
import stat
import weakref
from contextlib import suppress
from typing import Any

from leakcheck.isolation.processes.seeds import Seeds
from leakcheck.unpatched import system


class Inheritance:
    """Resets the seeds, file positions and exit handlers that a fork inherits.

    Create it before the import, call `after_import` after the import, and `after_fork` in each fork.
    """

    def __init__(self) -> None:
        self._seeds = Seeds()
        self._offsets: dict[int, int] = {}

    def after_import(self) -> None:
        self._seeds.after_import()
        with suppress(OSError):
            for descriptor in map(int, system.listdir("/proc/self/fd")):
                with suppress(OSError):
                    if descriptor > 2 and _is_file_for_reading(descriptor):
                        self._offsets[descriptor] = system.lseek(descriptor, 0, os.SEEK_CUR)

    def after_fork(self) -> None:
        self.disown_exit_handlers()
        self._seeds.after_fork()
        for descriptor, offset in self._offsets.items():  # forks share the position in an open file
            with suppress(OSError):
                system.lseek(descriptor, offset, os.SEEK_SET)

    @staticmethod
    def disown_exit_handlers() -> None:
        """Leave the handlers registered so far to the process that registered them.

        Run here, they would delete a module's temporary folder under the tests that are still to come.
        """
        atexit._clear()
        finalize: Any = weakref.finalize
        for finalizer in list(finalize._registry):
            finalizer.atexit = False
        finalize._registered_with_atexit = False


def _is_file_for_reading(descriptor: int) -> bool:
    import fcntl

    mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    return mode != os.O_WRONLY and stat.S_ISREG(system.fstat(descriptor).st_mode)
