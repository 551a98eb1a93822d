"""Runs a TestCase or a plain function in a child, and replays what happened there."""

import sys
import unittest
import warnings
from atexit import register as at_exit
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from leakcheck.isolation import current, disk
from leakcheck.isolation.events import Event, Warned, refuse
from leakcheck.isolation.messages import Module, Origin
from leakcheck.isolation.options import IsolationError, IsolationOptions, options_of
from leakcheck.isolation.pickling import MAIN, PackedError
from leakcheck.isolation.pool import Pool
from leakcheck.isolation.unittest.child import CaseRequest, ResultCall, Returned, Source
from leakcheck.tf.startup import inherited_settings
from leakcheck.unpatched import pickle, system, time

__unittest = True  # keeps these frames out of unittest's tracebacks

_pools: dict[int, Pool] = {}


def run_in_child(origin: Origin, case: unittest.TestCase, result: Any, options: IsolationOptions) -> Any:
    """Stand in for `case.run(result)`."""
    own_result = result is None
    if own_result:
        result = case.defaultTestResult()
        result.startTestRun()
    result.startTest(case)
    began = time.perf_counter()
    passes: list[ResultCall] = []

    def replay(call: ResultCall) -> None:
        if call.method in ("addSuccess", "addExpectedFailure"):
            passes.append(call)  # it stands only if the process also ends well
        else:
            _replay(result, case, call)

    try:
        _run(
            origin,
            type(case),
            options,
            replay,
            method=case._testMethodName,
            failfast=getattr(result, "failfast", False),
        )
    except _Crashed as crash:
        failure = case.failureException(str(crash))
        result.addFailure(
            case, (type(failure), failure.with_traceback(crash.__traceback__), crash.__traceback__)
        )
    except IsolationError:
        result.addError(case, sys.exc_info())
    else:
        for call in passes:
            _replay(result, case, call)
    finally:
        if hasattr(result, "addDuration"):
            result.addDuration(case, time.perf_counter() - began)
        result.stopTest(case)
        if own_result:
            result.stopTestRun()
    return result


def call_in_child(
    origin: Origin, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], options: IsolationOptions
) -> Any:
    """Stand in for a call of an isolated function that no runner has taken over."""
    __tracebackhide__ = True
    results: list[ResultCall] = []
    first = args[0] if args else kwargs.get("self")
    case = first if isinstance(first, unittest.TestCase) else None
    try:
        if case is not None and current.options is None:
            options = options.over(options_of(case) or IsolationOptions())
            returned = _run(origin, type(case), options, results.append, method=case._testMethodName)
        else:
            try:
                call = pickle.dumps((args, kwargs))
            except Exception as error:
                raise IsolationError(
                    f"the arguments of {function.__qualname__} cannot be sent to another process ({error}). "
                    "Fixtures need leakcheck's pytest plugin: is it turned off?"
                ) from None
            returned = _run(origin, function, options, results.append, call=call)
    except _Crashed as crash:
        raise AssertionError(str(crash)) from None
    for each in results:
        if each.method == "addSkip" and each.subtest is None:
            raise unittest.SkipTest(str(each.detail))
        if isinstance(each.detail, PackedError):
            raise each.detail.unpack()
    return None if returned is None else pickle.loads(returned)


class _Crashed(Exception):
    """The child died or timed out."""


class _Shown:
    """A subtest's parameter, as it printed in the child."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _replay(result: Any, case: unittest.TestCase, call: ResultCall) -> None:
    subject, detail = case, call.detail
    if call.subtest is not None:
        message, params = call.subtest
        internals: Any = unittest.case
        message = internals._subtest_msg_sentinel if message is None else message
        subject = internals._SubTest(case, message, {name: _Shown(text) for name, text in params.items()})
    arguments: list[object] = [] if detail is None else [detail]
    if isinstance(detail, PackedError):
        error = detail.unpack()
        arguments = [(type(error), error, error.__traceback__)]
    if call.method != "addSubTest":
        getattr(result, call.method)(subject, *arguments)
    elif hasattr(result, "addSubTest"):
        result.addSubTest(case, subject, arguments[0] if arguments else None)
    elif arguments:
        result.addFailure(case, *arguments)


def _run(
    origin: Origin,
    target: Callable[..., Any],
    options: IsolationOptions,
    on_result: Callable[[ResultCall], None],
    **what: Any,
) -> bytes | None:
    """Run `target` in a child. If it is a function that returns, return its pickled value."""
    name = f"{target.__module__}.{target.__qualname__}"
    if current.loading:
        raise IsolationError(
            f"{name} was run while its module was imported: put that under `if __name__ == '__main__':`"
        )
    if (
        "<locals>" in target.__qualname__
        and getattr(sys.modules.get(target.__module__), target.__name__, None) is not target
    ):
        raise IsolationError(f"another process cannot import {name}: define it at the top level of a module")
    qualname = target.__name__ if "<locals>" in target.__qualname__ else target.__qualname__
    has_outcome, returned = False, None

    def listen(event: Event) -> None:
        nonlocal has_outcome, returned
        match event:
            case Warned(warning):
                shown = warning.unpack()
                warnings.showwarning(shown.message, shown.category, shown.filename, shown.lineno)
            case Returned(pickled):
                has_outcome, returned = True, pickled
            case ResultCall(method, detail):
                # A subtest that passed decides nothing.
                has_outcome |= method != "addSubTest" or detail is not None
                on_result(event)
            case _:
                refuse(event)

    source = _source(target.__module__)
    module = Module(source.file or source.name, "leakcheck.isolation.unittest.child:main", source)
    request = CaseRequest(qualname, _warning_filters(), _absl_flags_parsed(), _switches(), **what)
    if crash := _pool(origin).run(module, request, options, listen):
        raise _Crashed(str(crash))
    if not has_outcome:
        raise IsolationError(f"the process of {name} ended without reporting an outcome")
    return returned


def _source(name: str) -> Source:
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    if file is None or not system.access(file, system.F_OK):
        raise IsolationError(f"another process cannot import {name}, because it is not in a file")
    package = getattr(module, "__package__", None)
    return Source(MAIN if name == "__main__" else name, disk.absolute(file), package, list(sys.path))


def _warning_filters() -> list[bytes]:
    filters = []
    for each in warnings.filters:
        with suppress(Exception):
            filters.append(pickle.dumps(each))
    return filters


def _switches() -> dict[str, object]:
    """Return the settings that a script's main block may have changed.

    Under `-m unittest` no such block runs. Any change there came from another test, so none is passed on.
    """
    is_runner = getattr(sys.modules.get("__main__"), "__package__", None) == "unittest"
    return {} if is_runner else inherited_settings.read_all()


def _absl_flags_parsed() -> bool:
    flags = getattr(sys.modules.get("absl.flags"), "FLAGS", None)
    return flags is not None and bool(flags.is_parsed())


def _say(text: str) -> None:
    if sys.__stderr__ is not None:
        sys.__stderr__.write(f"leakcheck: {text}\n")


def _pool(origin: Origin) -> Pool:
    if (pool := _pools.get(system.getpid())) is None:
        origin = replace(
            origin, path=[*origin.path, *(entry for entry in sys.path if entry not in origin.path)]
        )
        pool = _pools[system.getpid()] = Pool(origin, _say)
        at_exit(pool.close)
    return pool
