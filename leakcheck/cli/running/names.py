"""Names a worker by what it runs, since its process id differs from run to run."""

import os
import re
import sys
from collections.abc import Sequence

from leakcheck.heap import safe_read

_AUTOMATIC = re.compile(r"\w*(?:Process|PoolWorker)-[0-9:]+")
_POOLS = ("multiprocessing.pool", "concurrent.futures.process")
_OPTIONS_WITH_A_VALUE = ("-W", "-X", "--check-hash-based-pycs")


def current_process() -> object:
    """Return what multiprocessing takes this process for, without importing it."""
    return safe_read.attribute(sys.modules.get("multiprocessing.process"), "_current_process")


def multiprocessing_name(process: object) -> tuple[str, tuple[int, ...]] | None:
    """Return the name and the number of a `multiprocessing.Process`, or None for anything else."""
    fields = safe_read.attributes(process) or {}
    name, number, target = fields.get("_name"), fields.get("_identity"), fields.get("_target")
    if not (type(name) is str and type(number) is tuple and number):
        return None
    if not _AUTOMATIC.fullmatch(name):
        return name, number
    if target is None:
        return safe_read.type_name(process), number
    target = getattr(target, "func", target)  # a functools.partial
    if getattr(target, "__module__", "") in _POOLS:
        return "pool worker", number
    return f"{getattr(target, '__qualname__', safe_read.type_name(target))}()", number


def command_name(words: Sequence[str]) -> str:
    """Return the script or module in a Python command line. The arguments may differ from run to run."""
    rest = iter(words[1:])
    for word in rest:
        if word in _OPTIONS_WITH_A_VALUE:
            next(rest, "")
        elif short := re.fullmatch(r"-[bBdEiIOPqsSuvx]*([cm])(.*)", word, re.DOTALL):
            return "python -c" if short[1] == "c" else f"python -m {short[2] or next(rest, '')}"
        elif word == "-":
            break
        elif not word.startswith("-"):
            return os.path.basename(word)
    return "python"


def runs_helper(words: Sequence[str], helper: str) -> bool:
    """Whether a command line is that of multiprocessing's "resource_tracker" or "forkserver"."""
    return any(f"from multiprocessing.{helper} import main" in word for word in words)
