"""`LeakCheckMixin`: checks each test of a `unittest.TestCase` from `setUp` through its clean-ups, then cleans up."""

import contextlib
import unittest
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from leakcheck.engine.check.repeat import Repeats
from leakcheck.engine.errors import place_of
from leakcheck.engine.options import PARSERS, Options, suggestion, with_options
from leakcheck.engine.tensors import runners
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.heap import collector
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.marks import Mark, open_mark
from leakcheck.tf import clear_caches, memory, require_installed, tracked
from leakcheck.tf.keras.session import KerasSession

_T = TypeVar("_T")
_PREFIX = "leakcheck_"
_EXEMPT = "_leakcheck_exempt"

_Base = unittest.TestCase if TYPE_CHECKING else object


def no_leakcheck(test: _T) -> _T:
    """Exempt a test, or a class, from the mixin, a class decorator and `pytest --leakcheck`."""
    setattr(getattr(test, "_test_method", test), _EXEMPT, True)
    return test


def is_exempt(test: object) -> bool:
    marks = getattr(test, "pytestmark", ())
    marks = marks if isinstance(marks, Iterable) else [marks]
    return getattr(test, _EXEMPT, False) is True or any(
        getattr(m, "name", "") == "no_leakcheck" for m in marks
    )


def _options_of(owner: object, name: str) -> Options:
    given = {option: getattr(owner, _PREFIX + option) for option in PARSERS}
    if given["warmup"] is None:
        given["warmup"] = int(given["devices"] is not None or given["host"] is True)
    if given["tolerance"] is None:
        del given["tolerance"]
    return with_options(Options(), given, name, PARSERS)


def _item_of(case: object) -> Any:
    """Return the pytest item that is running `case`, or None."""
    item = runners.running_item()
    return item if runners.instance_of(item) is case else None


class _Cleanup(Own):
    """Gives the memory of a finished test back."""

    owed = False
    """A runner holds a failed test's traceback for a while, so its garbage is freed before the next test."""

    def __init__(self, case: object) -> None:
        if _Cleanup.owed:
            _Cleanup.owed = False
            with contextlib.suppress(collector.UnmeasurableError):
                collector.collect()
        self._attributes = set(vars(case))
        self._session = KerasSession()
        self._mark: Mark | None = None
        with contextlib.suppress(collector.UnmeasurableError):
            self._mark = open_mark(lambda: tracked().memory)

    def run(self, case: object, *, failed: bool) -> None:
        try:
            with contextlib.suppress(collector.UnmeasurableError):
                self._session.clear()
        finally:
            # pytest has yet to run the debugger and to tear the fixtures down, and both may use the attributes.
            if finalizers := runners.finalizers_of(_item_of(case)):
                finalizers.insert(0, partial(self._free, case, failed))
            else:
                self._free(case, failed)

    def _free(self, case: object, failed: bool) -> None:
        with contextlib.suppress(collector.UnmeasurableError), contextlib.ExitStack() as stack:
            if self._mark is not None:
                stack.callback(self._mark.close)
            clear_caches()
            if self._mark is not None and self._mark.new_objects(tracked().memory):
                for name in set(vars(case)) - self._attributes:
                    del vars(case)[name]
                self._mark.collect_new()
                _Cleanup.owed = failed and bool(self._mark.new_objects(tracked().memory))


class _Progress(Own):
    """Where one test has got to."""

    def __init__(self) -> None:
        self.repeats: Repeats | None = None
        self.cleanup: _Cleanup | None = None
        self.torn_down = False
        self.passed = False


class LeakCheckMixin(_Base):  # type: ignore[valid-type,misc]
    """List it before the TestCase class. Set the options below as class attributes."""

    leakcheck_warmup: ClassVar[int | None] = None
    """By default 0, or 1 with `leakcheck_devices` or `leakcheck_host`."""
    leakcheck_fail_on: ClassVar[str | Iterable[str]] = ("leak", "growth")
    leakcheck_ignore: ClassVar[str | Iterable[str]] = ()
    leakcheck_fresh_graph: ClassVar[bool] = True
    leakcheck_creation_sites: ClassVar[bool] = False
    leakcheck_devices: ClassVar[str | Iterable[str] | None] = None
    """Also check that bytes do not grow there: "GPU", "all" or names."""
    leakcheck_host: ClassVar[bool] = False
    """Also check that the process's heap does not grow."""
    leakcheck_repeat: ClassVar[int] = 3
    leakcheck_tolerance: ClassVar[int | str | None] = None
    """By default 0 on devices, and 10 KiB for the heap."""
    leakcheck_cleanup: ClassVar[bool] = True
    """After each test clear the Keras session, drop what it stored on `self` and free its garbage."""

    _leakcheck: _Progress | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        order = cls.__mro__
        if unittest.TestCase in order and order.index(unittest.TestCase) < order.index(LeakCheckMixin):
            raise TypeError(
                f"{cls.__name__} must list LeakCheckMixin before its TestCase base, or nothing is checked"
            )
        known = [_PREFIX + name for name in (*PARSERS, "cleanup")]
        for name in vars(cls):
            if name.startswith(_PREFIX) and name not in known:
                raise TypeError(f"{cls.__name__} has no option {name!r}. {suggestion(name, known)}")
        if (devices := _options_of(cls, cls.__name__).devices) is not None:
            memory.prepare(devices)

    # Overriding setUp and tearDown would not do: subclasses need not call them, and TensorFlow's
    # run_in_graph_and_eager_modes calls them again in the middle of a test. These are unittest's own steps.

    def run(self, result: Any = None) -> Any:
        progress = self._leakcheck = _Progress()
        try:
            return super().run(result)
        finally:
            if progress.repeats is not None:
                progress.repeats.cancel()
            if progress.cleanup is not None:
                progress.cleanup.run(self, failed=not progress.passed)
            del self._leakcheck

    def _callSetUp(self) -> None:
        if self._leakcheck is not None:  # TestCase.debug() takes these steps without run()
            self._leakcheck_open(self._leakcheck)
        super()._callSetUp()

    def _leakcheck_open(self, progress: _Progress) -> None:
        method = getattr(self, self._testMethodName)
        if self.leakcheck_cleanup:
            require_installed()
            progress.cleanup = _Cleanup(self)
        if not (is_exempt(method) or is_exempt(type(self))):
            progress.repeats = Repeats(
                self._testMethodName, _options_of(self, type(self).__name__), place_of(method), encloses=True
            )
            progress.repeats.start()

    def _callTearDown(self) -> None:
        super()._callTearDown()
        if self._leakcheck is not None:
            self._leakcheck.torn_down = True

    def doCleanups(self) -> Any:
        progress = self._leakcheck
        if progress is not None and progress.torn_down and not runners.has_failed(self):
            # No debugger will look at a test that passed, and the verdict must come after tearDown.
            teardown = runners.take_postponed_teardown(_item_of(self))
            if teardown is not None:
                self.tearDown = teardown
                self.addCleanup(teardown)
        passed = super().doCleanups()
        if progress is None or not progress.torn_down or runners.has_failed(self):
            return passed
        # As a last clean-up, so that unittest reports what it raises as this test's failure.
        progress.torn_down, progress.passed = False, progress.repeats is None
        if progress.repeats is not None:
            self.addCleanup(self._leakcheck_judge, progress, progress.repeats)
        return super().doCleanups()

    def _callCleanup(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if getattr(function, "__func__", None) is LeakCheckMixin._leakcheck_judge:
            # IsolatedAsyncioTestCase would enter its context, which a warm-up must enter itself.
            function(*args)
        else:
            super()._callCleanup(function, *args, **kwargs)

    def _leakcheck_judge(self, progress: _Progress, repeats: Repeats) -> None:
        __tracebackhide__ = True
        while not repeats.finish(Exemptions(instance=self)):
            repeats.start()
            self._leakcheck_run_again()
        progress.passed = True

    def _leakcheck_run_again(self) -> None:
        try:
            super()._callSetUp()
            try:
                self._callTestMethod(getattr(self, self._testMethodName))
            finally:
                super()._callTearDown()
        finally:
            super().doCleanups()
