"""The `assert_*` checks, as decorators of functions and classes and as context managers."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, overload

from leakcheck.engine.check.repeat import Repeats
from leakcheck.engine.errors import Place, place_of
from leakcheck.engine.keywords import (
    DeviceKeywords,
    GrowthKeywords,
    HostKeywords,
    PeakKeywords,
    TensorKeywords,
)
from leakcheck.engine.options import Options, with_options
from leakcheck.engine.tensors import runners
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.heap.checker_refs import Own
from leakcheck.mixin import is_exempt
from leakcheck.sizes import parse_size
from leakcheck.tf import memory

if TYPE_CHECKING:
    from typing_extensions import Unpack

_T = TypeVar("_T")
_CHECKS = "_leakcheck_checks"
"""The attribute that lists the checks already on a function."""


class Assertion(Own):
    """A check with its options. Decorate with it, or enter it."""

    def __init__(self, name: str, base: Options, given: Mapping[str, object], keywords: type) -> None:
        self._name = name
        self._options = with_options(base, given, name, keywords.__annotations__)
        self._asked_to_rerun = next((name for name in ("warmup", "repeat") if given.get(name)), "")
        self._blocks: list[tuple[Repeats, Exemptions]] = []
        if base.devices is not None:
            self._options = replace(self._options, devices=self._options.devices or base.devices)
            memory.prepare(self._options.devices or ())

    def __call__(self, test: _T) -> _T:
        target: Any = test
        if isinstance(target, type):
            self._decorate_methods(target)
        elif isinstance(target, staticmethod | classmethod):
            target = type(target)(self(target.__func__))
        elif isinstance(target, Iterable) and hasattr(target, "_test_method"):  # absl's parameterized tests
            target = copy.copy(target)
            target._test_method = self(target._test_method)
        else:
            target = self._wrap(target)
        return target  # type: ignore[no-any-return]

    def _decorate_methods(self, cls: type) -> None:
        # tf.test.TestCase.test_session is a context manager that only looks like a test.
        names = [name for name in dir(cls) if name.startswith("test") and name != "test_session"]
        methods = {
            name: inspect.getattr_static(cls, name) for name in names + ["runTest"] * hasattr(cls, "runTest")
        }
        functions = {name: getattr(method, "__func__", method) for name, method in methods.items()}
        for name, function in functions.items():
            is_test = callable(function) and not isinstance(function, type)
            if is_test and not is_exempt(function) and self._name not in getattr(function, _CHECKS, ()):
                setattr(cls, name, self(methods[name]))

    def _wrap(self, function: Any) -> Callable[..., Any]:
        if not callable(function):
            raise TypeError(
                f"{self._name} decorates a function or class, not {function!r}. Give options by keyword."
            )
        subject = getattr(function, "__name__", type(function).__name__)
        if type(function).__name__ == "FixtureFunctionDefinition":
            raise TypeError(f"{self._name} must go below @pytest.fixture on {subject}, not above it")
        inner = inspect.unwrap(function)
        if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in (function, inner)):
            raise TypeError(
                f"{self._name} cannot check {subject}, a generator function: calling it runs none of its body. "
                f"Put `with {self._name}(...):` around the loop that consumes it."
            )
        try:
            signature = inspect.signature(function)
        except ValueError:
            signature = None
        is_method = signature is not None and next(iter(signature.parameters), None) == "self"
        make = _checked_coroutine if inspect.iscoroutinefunction(function) else _checked_function
        wrapper = functools.wraps(function)(
            make(function, subject, self._options, place_of(function), is_method)
        )
        wrapper.__dict__[_CHECKS] = (*getattr(function, _CHECKS, ()), self._name)
        # TensorFlow's combinations read the arguments without following __wrapped__.
        if signature is not None:
            wrapper.__dict__["__signature__"] = signature
        return wrapper

    def __enter__(self) -> None:
        if self._asked_to_rerun:
            raise TypeError(
                f"`with {self._name}()` cannot run its block again, so it takes no {self._asked_to_rerun}. "
                "Run the code once before the block, or decorate a function."
            )
        frame = sys._getframe(1)
        while runners.is_helper_frame(frame) and frame.f_back is not None:
            frame = frame.f_back
        subject = "the block" if frame.f_code.co_name == "<module>" else frame.f_code.co_name
        subject = subject.removeprefix("tf__")  # AutoGraph's name for a converted function
        options = replace(self._options, warmup=0, can_rerun=False)
        repeats = Repeats(subject, options, (frame.f_code.co_filename, frame.f_lineno))
        try:
            repeats.start()
            self._blocks.append((repeats, Exemptions(block=frame)))
        except BaseException:
            repeats.cancel()
            raise

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: types.TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        # One object may be entered by several threads or tasks: take this frame's entry, else the latest.
        frame = sys._getframe(1)
        entry = ([entry for entry in self._blocks if entry[1].block is frame] or self._blocks)[-1]
        repeats, exemptions = entry
        try:
            self._blocks.remove(entry)
            if kind is None:
                repeats.finish(exemptions)
        finally:
            repeats.cancel()


def _checked_function(function: Any, subject: str, options: Options, place: Place, is_method: bool) -> Any:
    def checked(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        repeats, returns_nothing = Repeats(subject, options, place), False
        try:
            while True:
                repeats.start()
                result = function(*args, **kwargs)
                if type(result) is types.CoroutineType:
                    repeats.give_up(
                        "it returned a coroutine, which has not run yet; decorate the `async def` itself"
                    )
                    return result
                if repeats.finish(Exemptions(function, args[0] if is_method and args else None)):
                    return result
                returns_nothing = result is None
                del result
        except BaseException as error:
            repeats.cancel()
            if not repeats.excuses(error, returned_nothing=returns_nothing):
                raise

    return checked


def _checked_coroutine(function: Any, subject: str, options: Options, place: Place, is_method: bool) -> Any:
    async def checked(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        repeats, returns_nothing = Repeats(subject, options, place), False
        try:
            while True:
                repeats.start()
                result = await function(*args, **kwargs)
                if repeats.finish(Exemptions(function, args[0] if is_method and args else None)):
                    return result
                returns_nothing = result is None
                del result
        except BaseException as error:
            repeats.cancel()
            if not repeats.excuses(error, returned_nothing=returns_nothing):
                raise

    return checked


def _apply(assertion: Assertion, test: Any) -> Any:
    return assertion if test is None else assertion(test)


@overload
def assert_no_new_tensors(test: None = None, /, **options: Unpack[TensorKeywords]) -> Assertion: ...
@overload
def assert_no_new_tensors(test: _T, /, **options: Unpack[TensorKeywords]) -> _T: ...
def assert_no_new_tensors(test: Any = None, /, **options: Any) -> Any:
    """Fail if tensors, variables or graphs made by the test outlive it.

    Options: warmup, fail_on, ignore, fresh_graph, creation_sites.
    """
    return _apply(Assertion("assert_no_new_tensors", Options(), options, TensorKeywords), test)


@overload
def assert_no_gpu_growth(test: None = None, /, **options: Unpack[GrowthKeywords]) -> Assertion: ...
@overload
def assert_no_gpu_growth(test: _T, /, **options: Unpack[GrowthKeywords]) -> _T: ...
def assert_no_gpu_growth(test: Any = None, /, **options: Any) -> Any:
    """Fail if allocator bytes grow on any GPU. With no GPU, run the test and warn.

    Options: tolerance, and those of `assert_no_new_tensors`. `warmup` is 1 by default.
    """
    base = Options(tensors=False, devices=("GPU",), warmup=1)
    return _apply(Assertion("assert_no_gpu_growth", base, options, GrowthKeywords), test)


@overload
def assert_no_device_growth(test: None = None, /, **options: Unpack[DeviceKeywords]) -> Assertion: ...
@overload
def assert_no_device_growth(test: _T, /, **options: Unpack[DeviceKeywords]) -> _T: ...
def assert_no_device_growth(test: Any = None, /, **options: Any) -> Any:
    """Fail if allocator bytes grow on `devices`: one name or several, by default all and the CPU too.

    Options: devices, and those of `assert_no_gpu_growth`.
    """
    base = Options(tensors=False, devices=("all",), warmup=1)
    return _apply(Assertion("assert_no_device_growth", base, options, DeviceKeywords), test)


@overload
def assert_no_host_growth(test: None = None, /, **options: Unpack[HostKeywords]) -> Assertion: ...
@overload
def assert_no_host_growth(test: _T, /, **options: Unpack[HostKeywords]) -> _T: ...
def assert_no_host_growth(test: Any = None, /, **options: Any) -> Any:
    """Fail if the process's heap grows on every call. As a `with` block, it judges Python holders alone.

    Options: warmup (1 by default), repeat (3), tolerance ("10KiB" a call), fail_on, ignore, fresh_graph.
    """
    base = Options(tensors=False, host=True, warmup=1)
    return _apply(Assertion("assert_no_host_growth", base, options, HostKeywords), test)


def assert_peak_memory(limit: int | str, **options: Unpack[PeakKeywords]) -> Assertion:
    """Fail if the test's peak on a device is more than `limit` above the level at its start.

    Options: devices, tolerance, warmup (1 by default), fail_on, fresh_graph.
    """
    if callable(limit):
        raise TypeError('assert_peak_memory needs a limit, as in @assert_peak_memory("64MiB")')
    base = Options(tensors=False, devices=("all",), peak_limit=parse_size(limit, "limit"), warmup=1)
    return Assertion("assert_peak_memory", base, options, PeakKeywords)
