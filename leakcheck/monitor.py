"""`Monitor`: what grows over the steps of a long loop."""

import sys
import weakref
from collections.abc import Iterable
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

from leakcheck.engine.errors import announce
from leakcheck.engine.options import Options, parse_count, with_options
from leakcheck.engine.sampling.history import Moment
from leakcheck.engine.sampling.sampler import Sampler
from leakcheck.engine.sampling.schedule import STEPS
from leakcheck.heap.collector import undisturbed
from leakcheck.reports.model import DEFAULT_FAIL_ON
from leakcheck.reports.report import Report
from leakcheck.tf import is_imported, require_installed, start_sites, stop_sites
from leakcheck.tf.keras.callback import is_callback_member, make_callback
from leakcheck.tf.memory import is_tracing, prepare

_STEPS_TO_JUDGE = 6
_TRACED = (
    "step() was called inside a tf.function, where it runs only during tracing. "
    "Call it in the Python loop, outside the function."
)


class Monitor:
    """Call `step()` once in each turn of a loop, and then `report()` or `check()`.

    As a context manager it checks when the block ends. `warmup` steps pass before the first sample. `devices`
    names those whose bytes are followed; by default they are the GPUs, if there are any. `host` hooks the
    allocators, so that native causes are named too.
    """

    def __init__(
        self,
        name: str = "the loop",
        *,
        warmup: int = 5,
        devices: object = None,
        fail_on: str | Iterable[str] = DEFAULT_FAIL_ON,
        ignore: str | Iterable[str] = (),
        creation_sites: bool = False,
        host: bool = False,
        **unknown: NoReturn,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Monitor's first argument is a name for its report, not {type(name).__name__}")
        parse_count(warmup, "warmup", "steps")
        given = {"warmup": warmup, "devices": devices, "fail_on": fail_on, "ignore": ignore}
        given |= {"creation_sites": creation_sites, "host": host}
        options = with_options(Options(), {**given, **unknown}, "Monitor", ("name", *given))
        require_installed()
        prepare(options.devices)
        self.name = name
        self.steps = 0
        """The steps so far, with the warm-up."""
        self._warmup = warmup
        self._was_traced = False
        self._sampler = Sampler("step", STEPS, options)
        self._reported: tuple[int, Report] | None = None
        self._printed: set[str] = set()
        self._stop_sites = None
        if creation_sites:
            start_sites()
            self._stop_sites = weakref.finalize(self, stop_sites)

    def step(self) -> None:
        """Count a step. Ever more rarely, this also takes a sample."""
        self.steps += 1
        if self.steps < self._warmup + _STEPS_TO_JUDGE and is_imported() and is_tracing():
            self._was_traced = True
        if self.steps >= self._warmup and self._sampler.schedule.is_due(self.steps - self._warmup):
            undisturbed(partial(self._sampler.sample, self._now()))

    def _now(self) -> Moment:
        return Moment(max(self.steps - self._warmup, 0), self.steps)

    def report(self) -> Report:
        """Return what has grown since the warm-up. The loop may go on afterwards."""
        if self._reported is None or self._reported[0] != self.steps:
            advice = f"Call step() at least {self._warmup + _STEPS_TO_JUDGE} times, or shorten the warm-up."
            advice = _TRACED if self._was_traced else advice
            data = undisturbed(
                partial(self._sampler.report, self.name, self._now(), lists_all=False, advice=advice)
            )
            self._reported = (self.steps, Report.of(data))
        return self._reported[1]

    def check(self) -> None:
        """Raise `LeakError` if the report fails. Warn of library findings and of what was not measured."""
        __tracebackhide__ = True
        caller = sys._getframe(1)
        announce(self.report(), (caller.f_code.co_filename, caller.f_lineno))

    def keras_callback(self) -> Any:
        """Return a callback for `fit`. It steps after each batch, and at the end prints what grows."""
        return make_callback(self.step, self._print_news)

    def _print_news(self) -> None:
        # A program may call `fit` thousands of times, and a report searches the whole heap.
        if self.steps >= STEPS.factor * (self._reported[0] if self._reported else 0):
            report = self.report()
            growing = {finding.fingerprint for finding in report.findings if finding.kind != "live"}
            if growing - self._printed:
                self._printed |= growing
                print(report, file=sys.stderr)

    if not TYPE_CHECKING:  # a type checker would take every misspelt name for an attribute

        def __getattr__(self, name: str) -> NoReturn:
            problem = f"'Monitor' object has no attribute {name!r}"
            if is_callback_member(name):
                problem += ". It is not a Keras callback: pass callbacks=[monitor.keras_callback()]."
            raise AttributeError(problem)

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        caller = sys._getframe(1)
        try:
            if kind is None:
                announce(self.report(), (caller.f_code.co_filename, caller.f_lineno))
        finally:
            self._sampler.close()
            if self._stop_sites:
                self._stop_sites()
