"""`module:function` as the target: call it again and again, and sample after every call."""

import asyncio
import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any

from leakcheck.cli.arguments import DEFAULT_REPEAT, DEFAULT_WARMUP, Arguments
from leakcheck.cli.outcome import Exit, UsageError
from leakcheck.cli.running import signals
from leakcheck.cli.running.run import Run
from leakcheck.cli.targets import program
from leakcheck.cli.terminal import Terminal
from leakcheck.engine.options import suggestion
from leakcheck.engine.sampling.trend import MIN_RISES
from leakcheck.reports.render.numbers import format_count

_MAX_SAMPLES = 50


def run_function(arguments: Arguments, run: Run, terminal: Terminal) -> Exit:
    repeat = DEFAULT_REPEAT if arguments.repeat is None else arguments.repeat
    warmup = DEFAULT_WARMUP if arguments.warmup is None else arguments.warmup
    if repeat < MIN_RISES:
        raise UsageError(f"--repeat must be at least {MIN_RISES}, to tell growth from what is built once")
    stride = -(-repeat // _MAX_SAMPLES)
    sampled, ending, stage = run.sampled, "", "Loading it"
    sampled.advice = "Let it make more calls."
    try:
        terminal.progress(f"loading {arguments.target}")
        function = _load(arguments.target)
        for number in range(1, warmup + 1):
            terminal.progress(stage := f"Warm-up call {number}")
            _call(function)
        while sampled.calls < repeat and not (run.is_time_up or run.is_in_a_fork):
            if sampled.calls % stride == 0:
                with signals.main_thread_spared():
                    sampled.sample()
            sampled.calls += 1  # a call that fails has its own row too
            terminal.progress(f"call {sampled.calls} of {repeat}")
            stage = f"Call {sampled.calls}"
            _call(function)
        note = f"Called {format_count(sampled.calls, 'time')}, after {format_count(warmup, 'warm-up call')}."
        note += " It was stopped by --duration." * (sampled.calls < repeat)
    except UsageError:
        raise
    except BaseException as error:
        if run.is_in_a_fork:
            program.end_fork(error)
        terminal.progress("")
        ending = program.announce_ending(error) or "called sys.exit()"
        note = f"{stage} {ending}."
    if run.is_in_a_fork:  # only the first process prints a report
        raise SystemExit(0)
    terminal.progress("looking for the holders")
    sampled.advice = note
    return run.finish(note, has_failed=bool(ending))


def _call(function: Callable[[], Any]) -> None:
    result = function()
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise UsageError("the target is a generator function, so a call runs nothing: wrap it in a loop")
    if inspect.iscoroutine(result):
        asyncio.run(result)


def _load(target: str) -> Callable[[], Any]:
    place, _, dotted = target.removesuffix("()").rpartition(":")
    folder, name = os.getcwd(), place
    if place.endswith(".py"):
        if not os.path.isfile(place):
            raise UsageError(f"there is no file {place!r}")
        folder, name = os.path.split(os.path.abspath(place).removesuffix(".py"))
    program.search_first(folder)
    origin = program.find_module(name).origin
    if place.endswith(".py") and not (origin and os.path.exists(origin) and os.path.samefile(origin, place)):
        raise UsageError(f"another module is already named {name!r}: rename {place}")
    found: Any = importlib.import_module(name)
    for part in dotted.split("."):
        if not hasattr(found, part):
            known = [key for key in dir(found) if key[0] != "_" and callable(getattr(found, key, None))]
            advice = f" {suggestion(part, known)}" if 0 < len(known) <= 30 else ""
            raise UsageError(f"{place} has no {dotted!r}.{advice}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{target} is not a function: its type is {type(found).__name__}")
    try:
        inspect.signature(found, follow_wrapped=False).bind()
    except TypeError as error:
        raise UsageError(f"{target} cannot be called without arguments: {error}") from None
    except ValueError:  # a native function with no signature
        pass
    return found  # type: ignore[no-any-return]
