"""Creation sites: the user's file and line where each tensor was made. Nothing is hooked unless asked."""

import sys
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.tf import private
from leakcheck.tf.libraries import FRAMEWORKS
from leakcheck.tf.private import need
from leakcheck.unpatched import SEPARATOR, STANDARD_LIBRARY, system

_ATTRIBUTE = "_leakcheck_site"
_NOT_THE_USERS = frozenset({*FRAMEWORKS, "leakcheck", "optree", "tree", "wrapt", *sys.stdlib_module_names})
_LIBRARY_FOLDERS = tuple(f"{SEPARATOR}{name}{SEPARATOR}" for name in (*FRAMEWORKS, "leakcheck"))


class _Recorder:
    """TensorFlow calls `created` for every eager tensor. The site is stored on the tensor and dies with it."""

    users = 0

    def created(self, tensor: Any) -> None:
        frame = sys._getframe().f_back
        while frame is not None:
            name = frame.f_globals.get("__name__")
            if type(name) is not str or name.partition(".")[0] not in _NOT_THE_USERS:
                setattr(tensor, _ATTRIBUTE, (frame.f_code.co_filename, frame.f_lineno))
                return
            frame = frame.f_back


_recorder = _Recorder()


def start_sites() -> None:
    """Record sites until the matching `stop_sites`. This imports TensorFlow, whose hook it needs."""
    import tensorflow  # noqa: F401

    need("set_tensor_profiler")(_recorder)
    _recorder.users += 1


def stop_sites() -> None:
    _recorder.users -= 1
    if not _recorder.users:
        need("set_tensor_profiler")(None)


def records_sites() -> bool:
    return _recorder.users > 0


def site_of(item: Any) -> str | None:
    """Return "file:line" for a tensor, or None. A variable was made where its handle was."""
    if type(item) is need("EagerTensor"):
        site = safe_read.attribute(item, _ATTRIBUTE)
    elif safe_read.is_a(item, need("Tensor")):
        site = _symbolic_site(item)
    elif (handle := safe_read.attribute(item, private.VARIABLE_HANDLE)) is not safe_read.MISSING:
        return site_of(handle)
    else:
        return None
    return None if site is safe_read.MISSING else f"{relative(site[0])}:{site[1]}"


def _symbolic_site(tensor: Any) -> Any:
    for frame in reversed(list(tensor.op.traceback or ())):
        name = frame.filename
        is_standard = name.rpartition(SEPARATOR)[0] + SEPARATOR == STANDARD_LIBRARY
        if not is_standard and not any(folder in name for folder in _LIBRARY_FOLDERS):
            return name, frame.lineno
    return safe_read.MISSING


def relative(path: str) -> str:
    """Return a site's path from the working directory, if it lies below that."""
    try:
        return path.removeprefix(system.getcwd() + SEPARATOR)
    except OSError as error:  # the test removed its working directory
        reraise_from_handler(error)
        return path
