"""`module:function` as the target: call it again and again, and sample after every call."""

import asyncio
import importlib
import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from leakcheck.cli.arguments import DEFAULT_REPEAT, DEFAULT_WARMUP, Arguments
from leakcheck.cli.outcome import Outcome, UsageError
from leakcheck.cli.targets import program
from leakcheck.cli.terminal import Terminal
from leakcheck.engine.options import Options, suggestion
from leakcheck.engine.sampling.history import Moment
from leakcheck.engine.sampling.sampler import Sampler
from leakcheck.engine.sampling.schedule import EVERY_CALL
from leakcheck.engine.sampling.trend import MIN_RISES
from leakcheck.reports.render.numbers import format_count

_MAX_SAMPLES = 50


def run_function(arguments: Arguments, options: Options, terminal: Terminal) -> Outcome:
    repeat = DEFAULT_REPEAT if arguments.repeat is None else arguments.repeat
    warmup = DEFAULT_WARMUP if arguments.warmup is None else arguments.warmup
    if repeat < MIN_RISES:
        raise UsageError(f"--repeat must be at least {MIN_RISES}, to tell growth from what is built once")
    stride = -(-repeat // _MAX_SAMPLES)
    sampler = Sampler("call", EVERY_CALL, options)
    calls, ending, stage = 0, "", "Loading it"
    try:
        terminal.progress(f"loading {arguments.target}")
        function = _load(arguments.target)
        for number in range(1, warmup + 1):
            terminal.progress(stage := f"Warm-up call {number}")
            _call(function)
        while calls < repeat:
            if calls % stride == 0:
                sampler.sample(Moment(calls, calls))
            calls += 1  # a call that fails has its own row too
            terminal.progress(f"call {calls} of {repeat}")
            stage = f"Call {calls}"
            _call(function)
        note = f"Called {format_count(repeat, 'time')}, after {format_count(warmup, 'warm-up call')}."
    except UsageError:
        raise
    except BaseException as error:
        terminal.progress("")
        ending = program.announce_ending(error) or "called sys.exit()"
        note = f"{stage} {ending}."
    terminal.progress("looking for the holders")
    report = sampler.report(arguments.target, Moment(calls, calls), lists_all=False, advice=note)
    return Outcome(replace(report, notes=(note, *report.notes)), target_failed=bool(ending))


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
