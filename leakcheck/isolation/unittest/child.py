"""The entry of a module process for unittest, and for isolated functions that are simply called."""

import asyncio
import importlib
import importlib.util
import inspect
import sys
import unittest
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import FunctionType, ModuleType
from typing import Any, Literal

from leakcheck.isolation.events import Event, Warned
from leakcheck.isolation.messages import Job
from leakcheck.isolation.options import IsolationError
from leakcheck.isolation.pickling import MAIN, PackedError, PackedWarning
from leakcheck.isolation.processes.module_process import ModuleProcess
from leakcheck.tf.startup import inherited_settings
from leakcheck.unpatched import gc, pickle

__unittest = True  # keeps these frames out of unittest's tracebacks


@dataclass(frozen=True)
class Source:
    """Where a module process finds the test module."""

    name: str
    file: str
    package: str | None
    path: list[str]


@dataclass(frozen=True)
class CaseRequest:
    """A class and its `method`, or a function and the pickled arguments of a `call`."""

    qualname: str
    warning_filters: list[bytes]
    parse_absl_flags: bool
    switches: dict[str, object]
    method: str | None = None
    failfast: bool = False
    call: bytes = b""


@dataclass(frozen=True)
class Returned(Event):
    """An isolated function returned this value."""

    pickled: bytes


_ResultMethod = Literal[
    "addSuccess",
    "addUnexpectedSuccess",
    "addSkip",
    "addError",
    "addFailure",
    "addExpectedFailure",
    "addSubTest",
]


@dataclass(frozen=True)
class ResultCall(Event):
    """A call to repeat on the parent's `TestResult`."""

    method: _ResultMethod
    #: An exception, or the reason for a skip.
    detail: PackedError | str | None = None
    #: The message and the printed parameters of the subtest that it is about.
    subtest: tuple[str | None, dict[str, str]] | None = None


def main(source: Source, process: ModuleProcess) -> None:
    sys.path[:] = source.path
    module = _import(source)
    process.serve(lambda job: _run(module, job, process))


def _import(source: Source) -> ModuleType:
    if source.name != MAIN:
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(source.name)
            if spec is not None and spec.origin == source.file:
                return importlib.import_module(source.name)
    loader = SourceFileLoader(source.name, source.file)
    name = f"{source.package}.{MAIN}" if source.name == MAIN and source.package else source.name
    module = ModuleType(source.name)
    module.__spec__ = importlib.util.spec_from_file_location(name, source.file, loader=loader)
    module.__file__, module.__package__ = source.file, source.package
    sys.modules[source.name] = module
    if source.name == MAIN:
        sys.modules["__main__"] = module
    loader.exec_module(module)
    if source.name == MAIN:
        _rename_to_main(module)
    return module


def _rename_to_main(module: ModuleType) -> None:
    """The other name has kept the main block from running. Holders and pickles need the one in the parent."""
    module.__name__ = "__main__"
    del sys.modules[MAIN]
    for item in gc.get_objects():
        if type(item) is FunctionType and item.__module__ == MAIN:
            item.__module__ = "__main__"
        elif issubclass(type(item), type) and vars(item).get("__module__") == MAIN:
            with suppress(TypeError):  # a metaclass written in C
                type.__setattr__(item, "__module__", "__main__")


def _run(module: ModuleType, job: Job, process: ModuleProcess) -> None:
    request: CaseRequest = job.test
    _imitate_parent(request, process)
    try:
        if process.refusal is not None:
            raise process.refusal
        inherited_settings.adopt(request.switches)
        target = _find(module, request.qualname)
        if request.method is None:
            process.post(Returned(_call(target, request.call)))
        else:
            result = _Relay(process)
            result.failfast = request.failfast
            unittest.TestSuite([target(request.method)]).run(result)  # a suite, for the wider fixtures
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        process.post(ResultCall("addError", PackedError.of(error)))


def _imitate_parent(request: CaseRequest, process: ModuleProcess) -> None:
    warnings.resetwarnings()
    filters: Any = warnings.filters
    for pickled in request.warning_filters:
        with suppress(Exception):
            filters.append(pickle.loads(pickled))

    def show(
        message: Any, category: type[Warning], filename: str, lineno: int, file: Any = None, line: Any = None
    ) -> None:
        process.post(Warned(PackedWarning.of(message, category, filename, lineno)))

    warnings.showwarning = show
    # absltest and tf.test read flags, which their main() has parsed in the parent only.
    if request.parse_absl_flags and (flags := sys.modules.get("absl.flags")):
        with suppress(Exception):
            flags.FLAGS(sys.argv, known_only=True)
        flags.FLAGS.mark_as_parsed()


def _find(module: ModuleType, qualname: str) -> Any:
    target: Any = module
    for name in qualname.split("."):
        if not hasattr(target, name):
            raise IsolationError(f"a fresh import of {module.__file__} does not define {qualname}")
        target = getattr(target, name)
    return target


def _call(function: Any, call: bytes) -> bytes:
    args, kwargs = pickle.loads(call)
    value = function(*args, **kwargs)
    if inspect.iscoroutine(value):
        value = asyncio.run(value)
    try:
        return pickle.dumps(value)
    except Exception as error:
        raise IsolationError(
            f"what {function.__qualname__} returned cannot be sent back from its process: {error}"
        ) from None


class _Relay(unittest.TestResult):
    """Posts each of a test's results to the parent."""

    def __init__(self, process: ModuleProcess) -> None:
        super().__init__()
        self._process = process

    def addSuccess(self, test: Any) -> None:
        self._post("addSuccess", test)

    def addUnexpectedSuccess(self, test: Any) -> None:
        self._post("addUnexpectedSuccess", test)

    def addSkip(self, test: Any, reason: str) -> None:
        self._post("addSkip", test, str(reason))

    def addError(self, test: Any, err: Any) -> None:
        self._post("addError", test, PackedError.of(err[1], err[2]))

    def addFailure(self, test: Any, err: Any) -> None:
        self._post("addFailure", test, PackedError.of(err[1], err[2]))

    def addExpectedFailure(self, test: Any, err: Any) -> None:
        self._post("addExpectedFailure", test, PackedError.of(err[1], err[2]))

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        self._post("addSubTest", subtest, err and PackedError.of(err[1], err[2]))

    def addDuration(self, test: Any, elapsed: float) -> None:
        """The parent times the whole process."""

    def _post(self, method: _ResultMethod, test: Any, detail: PackedError | str | None = None) -> None:
        internals: Any = unittest.case
        subtest = None
        if isinstance(test, internals._SubTest):
            message = None if test._message is internals._subtest_msg_sentinel else str(test._message)
            subtest = message, {name: repr(value) for name, value in test.params.items()}
        self._process.post(ResultCall(method, detail, subtest))
