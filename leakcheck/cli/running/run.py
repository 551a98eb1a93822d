"""Looks after the main process: keeps its files current, obeys its limits and signals, and gathers its workers."""

import atexit
import contextlib
import os
import sys
import tempfile
from dataclasses import replace
from typing import NoReturn

from leakcheck.cli.arguments import Arguments
from leakcheck.cli.outcome import Exit, Outcome
from leakcheck.cli.publisher import Publisher
from leakcheck.cli.running import children, signals, startup
from leakcheck.cli.running.mailbox import Mailbox, Record
from leakcheck.cli.running.sampled import Sampled, for_programs
from leakcheck.cli.running.together import together
from leakcheck.cli.running.watcher import Watcher
from leakcheck.cli.running.worker import Settings, follow_this_fork
from leakcheck.engine.options import Options
from leakcheck.heap.checker_refs import Objects
from leakcheck.reports.model import ReportData
from leakcheck.sizes import format_size
from leakcheck.unpatched import ENVIRONMENT, setting, system, time

_FIRST_SAVE = 1.0  # a target that cannot be found has failed by then, and must not replace an earlier report
_ANSWER_SECONDS = 15.0  # for a worker to search its heap; after that its last record will do
_POLL_SECONDS = 0.05
_CALL_SECONDS = 5.0  # a sample in the middle of a call sees its temporaries, so --duration waits for the call


class Run(Watcher):
    """The watcher of the main process. It publishes one report for the program and all its workers."""

    takes_requests = True

    def __init__(self, arguments: Arguments, options: Options, publisher: Publisher) -> None:
        super().__init__()
        options, by_call = for_programs(options), arguments.kind == "function"
        self.sampled = Sampled(arguments.target, options, by_call=by_call)
        self._arguments, self._publisher = arguments, publisher
        self._spare_seconds = _CALL_SECONDS if by_call else 0.0
        self._mailbox = Mailbox(os.path.join(tempfile.gettempdir(), f"leakcheck-{os.urandom(12).hex()}"))
        self._settings = Settings(self.pid, self._mailbox.folder, options)
        self._is_stopping = False
        self._children = children.Children()
        self._environment: dict[str, str | None] = {}

    def start(self) -> None:
        path = os.pathsep.join(filter(None, [os.path.dirname(startup.__file__), setting("PYTHONPATH")]))
        run = f"{(sys.prefix, sys.hexversion)!r}\n{self._settings.to_text()}"
        for name, value in {"PYTHONPATH": path, "LEAKCHECK_RUN": run}.items():
            self._environment[name], ENVIRONMENT[name] = setting(name), value
        self.watch(_FIRST_SAVE)

    @property
    def is_time_up(self) -> bool:
        return self._arguments.duration is not None and self.seconds >= self._arguments.duration

    @property
    def is_in_a_fork(self) -> bool:
        return system.getpid() != self.pid

    def finish(self, note: str, *, has_failed: bool, ended_frames: Objects | None = None) -> Exit:
        """The target has ended. Print and save the report."""
        with signals.main_thread_spared():
            own = self.sampled.full(is_last=True, ended_frames=ended_frames)
        if ended_frames:
            ended_frames.clear()
        multiprocessing = sys.modules.get("multiprocessing.process")
        if getattr(multiprocessing, "_children", None):
            atexit._run_exitfuncs()  # this is where Python waits for its workers, and ends the daemons among them
        signals.spare_main_thread()
        with self.turn:
            try:
                return self._publisher.finish(Outcome(self._report(own, note, asks=True), has_failed))
            finally:
                self.close()

    def _report(self, own: Record, note: str, *, asks: bool) -> ReportData:
        records = self._ask_workers() if asks else self._mailbox.records()
        records = [_noting_a_kill(record) for record in records] if asks else records
        report = together(own, records, self._children.others({record.pid for record in records}))
        ignores = self._settings.options.ignores_finding
        report = report.accepting(lambda finding: bool(finding.process) and ignores(finding), "ignore")
        return replace(report, notes=(note, *report.notes)) if note else report

    def _ask_workers(self) -> list[Record]:
        with contextlib.suppress(OSError):  # as when there is no worker, and so no folder
            request, deadline = self._mailbox.request(), time.monotonic() + _ANSWER_SECONDS
            while time.monotonic() < deadline and any(
                record.answers < request and not record.has_ended and children.is_running(record.pid)
                for record in self._mailbox.records()
            ):
                time.sleep(_POLL_SECONDS)
        return self._mailbox.records()

    def on_tick(self) -> None:
        level, seconds = self.sampled.read_level(), self.seconds
        duration, limit = self._arguments.duration, self._arguments.max_memory
        if duration is not None and seconds >= duration + self._spare_seconds:
            self._stop(f"The program was stopped after {duration:g} s, by --duration.", has_failed=False)
        self._children.read(seconds)
        if limit is not None and (total := self._children.total_above(limit, level, seconds)):
            amounts = f"{format_size(total)}, above the --max-memory of {format_size(limit)}"
            self._stop(f"The program was stopped at {amounts}.", has_failed=True)
        if signals.take_request():
            own = self.sampled.full(is_last=False)
            self._publisher.show_interim(self._report(own, "The program is still running.", asks=True))

    def _end_early(self, note: str, *, has_failed: bool) -> Exit:
        report = self._report(self.sampled.full(is_last=True), note, asks=True)
        return self._publisher.finish(Outcome(report, has_failed), saves_first=True)

    def _stop(self, note: str, *, has_failed: bool) -> NoReturn:
        code, self._is_stopping = Exit.TARGET_FAILED, True
        try:
            signals.halt()
            code = self._end_early(note, has_failed=has_failed)
        finally:
            try:
                self._mailbox.remove()  # the workers then end without another report
                children.stop_all()
                self.close()
            finally:
                system._exit(code)

    def save(self) -> None:
        if self._publisher.keeps_files:
            self._publisher.save_interim(self._report(self.sampled.interim(), "", asks=False))

    def on_sigterm(self) -> None:
        self._end_early("The program was stopped by SIGTERM.", has_failed=True)

    def on_exit(self) -> None:
        if self._publisher.keeps_files:
            own = self.sampled.full(is_last=True)
            self._publisher.save_interim(self._report(own, "The program called os._exit().", asks=True))

    def on_fork(self) -> None:
        self.sampled.close_in_fork()
        if not self._is_stopping:
            follow_this_fork(self._settings)

    def clean_up(self) -> None:
        self._mailbox.remove()
        for name, value in self._environment.items():
            if value is None:
                ENVIRONMENT.pop(name, None)
            else:
                ENVIRONMENT[name] = value
        self.sampled.close()


def _noting_a_kill(record: Record) -> Record:
    if record.has_ended or children.is_running(record.pid):
        return record
    note = "It was killed, or it crashed. This is the last report that it saved."
    return record._replace(report=replace(record.report, notes=(note, *record.report.notes)))
