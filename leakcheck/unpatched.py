"""The clock, the collector and the system's calls, out of reach of whatever a test patches or freezes.

Saving `time.sleep` at import would not do. leakcheck may first be imported while a patch is in place, and freezegun
and pyfakefs replace every global that is one of the real functions. So these are new copies of the built-in modules,
which are not in `sys.modules`. They act on the same interpreter.
"""

import os
import sys
from importlib.machinery import BuiltinImporter
from importlib.util import module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "ENVIRONMENT",
    "SEPARATOR",
    "STANDARD_LIBRARY",
    "gc",
    "pickle",
    "read_file",
    "setting",
    "system",
    "thread_id",
    "time",
    "write_and_close",
]


def _copy_of(name: str) -> ModuleType:
    spec = BuiltinImporter.find_spec(name)
    assert spec is not None
    module = module_from_spec(spec)
    BuiltinImporter.exec_module(module)
    return module


if TYPE_CHECKING:
    import gc
    import os as system
    import pickle
    import time
else:
    gc, time = _copy_of("gc"), _copy_of("time")
    system = _copy_of("nt" if sys.platform == "win32" else "posix")
    import _pickle as pickle  # `pickle` only borrows its functions, so a patch there leaves these alone

thread_id = sys.modules["_thread"].get_ident
ENVIRONMENT = os.environ

SEPARATOR = "\\" if sys.platform == "win32" else "/"
STANDARD_LIBRARY = (sys.modules["types"].__file__ or "").rpartition(SEPARATOR)[0] + SEPARATOR
"""The folder of Python's own modules."""


def setting(name: str) -> str | None:
    """Return an environment variable."""
    try:
        return ENVIRONMENT[name]
    except KeyError:
        return None


def read_file(path: str) -> bytes:
    """Return the content of a small file, such as those under /proc."""
    descriptor = system.open(path, system.O_RDONLY)
    try:
        return b"".join(iter(lambda: system.read(descriptor, 1 << 16), b""))
    finally:
        system.close(descriptor)


def write_and_close(descriptor: int, content: bytes) -> None:
    """Write all of `content`. One call of the system may take only a part."""
    try:
        while content:
            content = content[system.write(descriptor, content) :]
    finally:
        system.close(descriptor)
