"""Kills what the parent leaves behind, however the parent ends, and removes its folder.

This file also runs as a script, in a bare interpreter: it may import only the standard library. It is a
process of its own because neither a killed parent nor a child that hangs in native code can run any Python.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

if __name__ == "__main__":
    import os as system
else:
    from leakcheck.unpatched import system

_POLL_SECONDS = 0.25  # the longest that leftovers outlive a parent that was killed


def kill_group(pid: int) -> None:
    """Kill a process that leads a group, and all that it has spawned."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            system.killpg(pid, signal.SIGKILL)


def _main(folder: str) -> None:
    groups: set[int] = set()
    ended = threading.Event()

    def listen() -> None:
        for line in sys.stdin:
            if line.startswith("end"):
                break
            (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
        ended.set()

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Windows, Ctrl-C reaches the whole console
    if sys.platform != "win32":
        os.setsid()
    parent = os.getppid()
    threading.Thread(target=listen, daemon=True).start()
    # A fork of the parent keeps the pipe open, so the end of the input is not the only sign of its death.
    while not ended.wait(_POLL_SECONDS) and os.getppid() == parent:
        pass
    for pid in list(groups):
        kill_group(pid)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    _main(sys.argv[1])
