"""`@isolated`.

Under pytest it only marks the test, and the plugin does the rest. Under unittest it has to take over
`TestCase.run`, since by the time that the method is called `setUp` has run in the wrong process.
"""

import functools
import inspect
import sys
import unittest
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, FunctionType
from typing import Any, Literal, TypeVar, overload

from leakcheck.isolation import current
from leakcheck.isolation.messages import Origin
from leakcheck.isolation.options import MARK, IsolationOptions, options_of, parse_options
from leakcheck.isolation.unittest.parent import call_in_child, run_in_child

Target = TypeVar("Target", bound=Callable[..., Any])

#: Outside pytest, the nearest thing to the start of the run: no test has changed anything yet.
_ORIGIN = Origin.now()


@overload
def isolated(target: Target, /) -> Target: ...
@overload
def isolated(
    *,
    memory_limit: int | str | None = None,
    logical_devices: int | None = None,
    device_type: Literal["CPU", "GPU"] | None = None,
    timeout: float | None = None,
    fresh: bool | None = None,
) -> Callable[[Target], Target]: ...
def isolated(target: Any = None, /, **given: Any) -> Any:
    """Run a test, or each test of a class, in a process of its own.

    memory_limit:     a hard cap on the device's memory, such as "64MiB"
    logical_devices:  how many logical devices to split the device into
    device_type:      the device to cap or split, "CPU" or "GPU"; by default the first GPU, or else the CPU
    timeout:          seconds after which the test is killed, and fails
    fresh:            start a fresh interpreter rather than fork one that has imported TensorFlow
    """
    decorable = target is None or callable(target) or _generated_method(target)
    options = parse_options(*([] if decorable else [target]), **given)

    def decorate(target: Any, caller: FrameType | None = None) -> Any:
        if isinstance(target, type):
            return _isolate_class(target, options)
        _hook_enclosing_class(caller or sys._getframe(1))
        if inner := _generated_method(target):
            setattr(target, inner, _isolate_function(getattr(target, inner), options))
            return target
        return _isolate_function(target, options)

    return decorate if target is None else decorate(target, sys._getframe(1))


def _generated_method(target: object) -> str | None:
    """If this is what absl's `parameters` leaves in a class body, name the attribute that holds the test."""
    names = ("_test_method", "test_method") if hasattr(target, "__iter__") else ()
    return next((name for name in names if hasattr(target, name)), None)


def _satisfied(options: IsolationOptions) -> bool:
    """Is this already a process of the test's own, with the devices that it asks for?"""
    if current.options is None:
        return False
    wanted = options.over(current.options)
    return (wanted.memory_limit, wanted.logical_devices) == (
        current.options.memory_limit,
        current.options.logical_devices,
    )


def _isolate_function(function: Any, options: IsolationOptions) -> Any:
    if not callable(function):
        raise TypeError(f"isolated decorates a test function or a class, not {function!r}")
    options = getattr(function, MARK, IsolationOptions()).over(options)

    def elsewhere(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        return call_in_child(_ORIGIN, function, args, kwargs, options)

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return function(*args, **kwargs) if _satisfied(options) else elsewhere(args, kwargs)

    async def await_it(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return await function(*args, **kwargs) if _satisfied(options) else elsewhere(args, kwargs)

    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"isolated cannot decorate {function.__qualname__}: a generator cannot be sent to another process"
        )
    wrapper: Any = functools.wraps(function)(await_it if inspect.iscoroutinefunction(function) else call)
    with suppress(TypeError, ValueError):  # TensorFlow's `combinations.generate` does not follow __wrapped__
        wrapper.__signature__ = inspect.signature(function)
    setattr(wrapper, MARK, options)
    return wrapper


def _isolate_class(cls: Any, options: IsolationOptions) -> Any:
    setattr(cls, MARK, options.over(getattr(cls, MARK, IsolationOptions())))
    if not issubclass(cls, unittest.TestCase):
        # Without the plugin, a plain class's tests would otherwise run in place.
        for name, member in list(vars(cls).items()):
            if name.startswith("test") and inspect.isfunction(member) and not hasattr(member, MARK):
                setattr(cls, name, _isolate_function(member, IsolationOptions()))
    _take_over_run(cls)
    if issubclass(cls, unittest.TestCase):
        _keep_class_fixtures_for_children(cls)
    return cls


class _ClassHook:
    """Planted in a class body, to be told the class once it exists."""

    def __set_name__(self, owner: type, name: str) -> None:
        delattr(owner, name)
        _take_over_run(owner)
        # A decorator that does not use functools.wraps, as `combinations.generate` does not, drops the mark.
        for method_name, method in vars(owner).items():
            if inspect.isfunction(method) and not hasattr(method, MARK):
                for inner in _enclosed_functions(method):
                    if hasattr(inner, MARK) and method_name.startswith(inner.__name__):
                        setattr(method, MARK, getattr(inner, MARK))
                        break


def _enclosed_functions(function: FunctionType) -> list[FunctionType]:
    found = [function]
    for each in found:
        for cell in each.__closure__ or ():
            with suppress(ValueError):  # an empty cell
                if type(cell.cell_contents) is FunctionType and cell.cell_contents not in found:
                    found.append(cell.cell_contents)
    return found


def _hook_enclosing_class(frame: FrameType) -> None:
    # A descriptor in place of the method would be simpler, but any decorator above it would hide it.
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED and "__qualname__" in frame.f_locals:
        frame.f_locals["_leakcheck_hook"] = _ClassHook()


def _take_over_run(cls: Any) -> None:
    """Make `run` of a TestCase, or of a class that a TestCase will inherit from, start a child."""
    if not issubclass(cls, unittest.TestCase):
        _on_subclass(cls, _take_over_run)
        return
    run_in_place = cls.run
    if getattr(run_in_place, "_starts_a_child", False):
        return
    own = "run" in vars(cls)

    @functools.wraps(run_in_place)
    def run(self: unittest.TestCase, result: Any = None) -> Any:
        options = options_of(self)
        if options is None or current.options is not None:
            return run_in_place(self, result) if own else super(cls, self).run(result)
        return run_in_child(_ORIGIN, self, result, options)

    run._starts_a_child = True  # type: ignore[attr-defined]
    cls.run = run


def _keep_class_fixtures_for_children(cls: Any) -> None:
    """No test of this class runs in the parent, so its `setUpClass` must not either."""

    def guard(cls: Any) -> None:
        for name in ("setUpClass", "tearDownClass"):
            setattr(cls, name, _in_children_only(cls, name))

    guard(cls)
    _on_subclass(cls, guard)


def _in_children_only(owner: Any, name: str) -> Any:
    own = vars(owner).get(name)

    def fixture(cls: Any) -> None:
        __tracebackhide__ = True
        if current.options is not None:
            (own.__get__(None, cls) if own else getattr(super(owner, cls), name))()

    return classmethod(fixture)


def _on_subclass(owner: Any, action: Callable[[Any], None]) -> None:
    own = vars(owner).get("__init_subclass__")

    def init_subclass(cls: Any, /, **kwargs: Any) -> None:
        (own.__get__(None, cls) if own else super(owner, cls).__init_subclass__)(**kwargs)
        action(cls)

    owner.__init_subclass__ = classmethod(init_subclass)
