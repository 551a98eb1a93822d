"""A script or `-m module` as the target: run it as Python would, and sample it as it goes."""

import threading
import traceback
from collections.abc import Callable

from leakcheck.cli.arguments import Arguments
from leakcheck.cli.outcome import Exit, UsageError
from leakcheck.cli.running.run import Run
from leakcheck.cli.targets import program
from leakcheck.cli.terminal import Terminal
from leakcheck.engine.sampling.history import Moment
from leakcheck.engine.sampling.sampler import Sampler
from leakcheck.heap.checker_refs import Objects
from leakcheck.reports.render.numbers import format_count

_QUIET_SECONDS = 2


def run_script(arguments: Arguments, run: Run, terminal: Terminal) -> Exit:
    for word in arguments.misplaced:
        terminal.say(
            f"{word} comes after {arguments.target}, so it goes to that program and not to leakcheck"
        )
    run.sampled.start(_progress(run.sampled.sampler, terminal))
    ended_frames, ending = Objects(), ""
    load = program.load_module if arguments.kind == "module" else program.load_script
    try:
        exec(*load(arguments.target, arguments.rest))
    except UsageError:
        raise
    except BaseException as error:
        if run.is_in_a_fork:
            program.end_fork(error)
        terminal.progress("")
        ended_frames += (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        del ended_frames[0]  # this one
        ending = program.announce_ending(error)
    if run.is_in_a_fork:  # only the first process prints a report
        raise SystemExit(0)
    ending = _wait_for_threads() or ending
    terminal.progress("looking for the holders")
    return run.finish(ending and f"The program {ending}.", has_failed=bool(ending), ended_frames=ended_frames)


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
