"""Finds what a run has left behind, by a variable that only its processes carry. Linux only."""

import os
import time
from contextlib import suppress
from pathlib import Path

TAG = "LEAKCHECK_TEST_RUN"


def processes(tag):
    """The command line of each live process that was started with TAG set to `tag`, by process id."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if f"{TAG}={tag}".encode() in (entry / "environ").read_bytes().split(b"\0"):
                found[int(entry.name)] = os.fsdecode((entry / "cmdline").read_bytes()).replace("\0", " ")
    return found


def eventually(condition, seconds=60):
    """Whether `condition()` comes true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
