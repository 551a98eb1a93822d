"""Loading a script or a module so that it runs as Python would run it."""

import builtins
import importlib.machinery
import importlib.util
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from types import CodeType, ModuleType
from typing import Any, NoReturn

from leakcheck.cli.outcome import UsageError
from leakcheck.reports.render.numbers import shorten


def search_first(folder: str) -> None:
    """Put `folder` where Python puts the script's, in place of the one that it chose for leakcheck."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[:1] = [folder]


def load_script(path: str, arguments: Sequence[str]) -> tuple[CodeType, dict[str, Any]]:
    """Return the script's code and globals, with `sys.argv`, `sys.path` and `__main__` set up for it."""
    absolute = os.path.abspath(path)
    try:
        with io.open_code(absolute) as stream:
            source = stream.read()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    sys.argv = [path, *arguments]
    search_first(os.path.dirname(os.path.realpath(path)))
    loader = importlib.machinery.SourceFileLoader("__main__", absolute)
    code = compile(source, absolute, "exec", dont_inherit=True)
    return code, _new_main(__file__=absolute, __loader__=loader, __cached__=None)


def load_module(name: str, arguments: Sequence[str]) -> tuple[CodeType, dict[str, Any]]:
    """The same for `python -m name`. It imports the packages above the module."""
    sys.argv = ["-m", *arguments]
    search_first(os.getcwd())
    spec = find_module(name)
    if spec.submodule_search_locations is not None:
        spec = find_module(f"{name}.__main__")
    get_code = getattr(spec.loader, "get_code", None)
    code = get_code(spec.name) if get_code else None
    if code is None:
        raise UsageError(f"the module {name} has no Python code to run")
    sys.argv[0] = spec.origin or name
    return code, _new_main(
        __file__=spec.origin,
        __loader__=spec.loader,
        __cached__=spec.cached,
        __package__=spec.parent,
        __spec__=spec,
    )


def find_module(name: str) -> importlib.machinery.ModuleSpec:
    """Raise `UsageError` if there is no such module. Errors in the packages above it pass through."""
    spec = None
    if all(name.split(".")):
        try:
            spec = importlib.util.find_spec(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    if spec is None:
        advice = "; give it without .py" if name.endswith(".py") else f" in {os.getcwd()} or on sys.path"
        raise UsageError(f"there is no module named {name!r}{advice}")
    return spec


def _new_main(**names: object) -> dict[str, Any]:
    # It stays in sys.modules for good: pickle, multiprocessing and atexit callbacks look there.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(names, __builtins__=builtins, __annotations__={})
    return vars(module)


def end_fork(error: BaseException) -> NoReturn:
    """End a fork of the program as `error` would, with none of our frames in its traceback."""
    if isinstance(error, SystemExit):
        raise error
    announce_ending(error)
    raise SystemExit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)


def announce_ending(error: BaseException) -> str:
    """Print what Python prints when `error` ends a program. Return how it ended, or nothing for a success."""
    if isinstance(error, SystemExit):
        if error.code is None or (isinstance(error.code, int) and error.code == 0):
            return ""
        if not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return f"exited with status {int(error.code) if isinstance(error.code, int) else 1}"
    entry = error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__", "").startswith(("leakcheck.cli", "importlib")):
        entry = entry.tb_next
    try:
        sys.excepthook(type(error), error.with_traceback(entry), entry)
    except (Exception, SystemExit):
        traceback.print_exception(error)
    # The message stays out of the report: TensorFlow's messages can hold tensor values.
    if isinstance(error, KeyboardInterrupt):
        return "was stopped by Ctrl-C"
    return f"ended with {shorten(type(error).__name__, 80)}"
