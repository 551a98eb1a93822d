"""A script or `-m module` as the target: run it as Python would, and sample it as it goes."""

import os
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace

from leakcheck.cli.arguments import Arguments
from leakcheck.cli.outcome import Outcome, UsageError
from leakcheck.cli.targets import program
from leakcheck.cli.terminal import Terminal
from leakcheck.engine.options import Options
from leakcheck.engine.sampling.background import Background
from leakcheck.engine.sampling.history import Moment
from leakcheck.engine.sampling.sampler import Sampler
from leakcheck.engine.sampling.schedule import SECONDS
from leakcheck.heap.checker_refs import Objects
from leakcheck.reports.render.numbers import format_count

_QUIET_SECONDS = 2


def run_script(arguments: Arguments, options: Options, terminal: Terminal) -> Outcome:
    for word in arguments.misplaced:
        terminal.say(
            f"{word} comes after {arguments.target}, so it goes to that program and not to leakcheck"
        )
    sampler = Sampler("second", SECONDS, options)
    background = Background(sampler, _progress(sampler, terminal))
    process, ended_frames, ending = os.getpid(), Objects(), ""
    load = program.load_module if arguments.kind == "module" else program.load_script
    try:
        exec(*load(arguments.target, arguments.rest))
    except UsageError:
        background.stop()
        raise
    except BaseException as error:
        if os.getpid() != process:
            raise
        terminal.progress("")
        ended_frames += (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        del ended_frames[0]  # this one
        ending = program.announce_ending(error)
    if os.getpid() != process:  # the program forked, and only the first process reports
        raise SystemExit(0)
    ending = _wait_for_threads() or ending
    terminal.progress("looking for the holders")
    report = sampler.report(
        arguments.target,
        background.stop(),
        lists_all=True,
        advice="Let it use TensorFlow for longer, or give its step as module:function.",
        ended_frames=ended_frames,
    )
    ended_frames.clear()
    if ending:
        report = replace(report, notes=(f"The program {ending}.", *report.notes))
    return Outcome(report, target_failed=bool(ending))


def _wait_for_threads() -> str:
    """Do what Python does before it exits. Joining the threads alone would wait for ever for an idle pool."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt:
        return "was stopped by Ctrl-C"
    return ""


def _progress(sampler: Sampler, terminal: Terminal) -> Callable[[Moment], None]:
    def show(moment: Moment) -> None:
        if moment.shown > _QUIET_SECONDS:
            alive = format_count(sampler.object_count, "object")
            terminal.progress(f"{alive} alive after {moment.shown:.0f} s; Ctrl-C stops and reports")

    return show
