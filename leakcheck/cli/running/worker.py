"""Follows a child process from the inside, and posts its reports to the main process. It never prints."""

import json
import sys
from dataclasses import replace
from typing import NamedTuple

from leakcheck.cli.running import names
from leakcheck.cli.running.children import is_running
from leakcheck.cli.running.mailbox import Mailbox, Record
from leakcheck.cli.running.sampled import Sampled, for_programs
from leakcheck.cli.running.together import is_minor
from leakcheck.cli.running.watcher import Watcher, report_at_exit
from leakcheck.engine.options import Options
from leakcheck.tf import memory
from leakcheck.unpatched import system, time

# Many children end or become another program at once, and a first sample would cost more than their whole life.
_DELAY = 0.2
_BRIEF_SECONDS = (
    0.1  # a worker that was busy for less has too few samples for a search of its heap to tell anything
)


class Settings(NamedTuple):
    """What a worker needs to know of the run."""

    main_pid: int
    folder: str
    options: Options

    def to_text(self) -> str:
        options = self.options
        chosen = [sorted(options.fail_on), options.ignore, options.devices, options.creation_sites]
        return json.dumps([self.main_pid, self.folder, *chosen])

    @classmethod
    def from_text(cls, text: str) -> "Settings":
        pid, folder, fail_on, ignore, devices, sites = json.loads(text)
        devices = None if devices is None else tuple(devices)
        options = Options(
            fail_on=frozenset(fail_on), ignore=tuple(ignore), devices=devices, creation_sites=sites
        )
        return cls(pid, folder, for_programs(options))


class Worker(Watcher):
    """The watcher of a child process."""

    def __init__(self, settings: Settings, name: str, *, is_fork: bool) -> None:
        super().__init__()
        self._settings, self._is_fork, self._born = settings, is_fork, time.time()
        self._name, self._number = name, tuple[int, ...]()
        self._inherited = id(names.current_process())
        self._mailbox = Mailbox(settings.folder)
        # The threads and locks of a runtime that the parent started do not work in a fork.
        options = (
            replace(settings.options, devices=()) if is_fork and memory.is_running() else settings.options
        )
        self._sampled = Sampled(name, options)
        self._sampled.advice = "Let it use TensorFlow for longer."
        self._answers = self._mailbox.last_request()

    def start(self) -> None:
        if is_running(self._settings.main_pid):
            self._mailbox.create()
            report_at_exit()
            self.watch(first_save=_DELAY)
            self._sampled.start(delay=_DELAY)

    def _post(self, record: Record, *, has_ended: bool = False) -> None:
        process = names.current_process()
        if id(process) != self._inherited and (known := names.multiprocessing_name(process)):
            self._name, self._number = known
        record = record._replace(
            pid=self.pid,
            name=self._name,
            order=(self._number, self._born),
            is_fork=self._is_fork,
            answers=self._answers,
            has_ended=has_ended,
        )
        self._mailbox.post(f"{self.pid}-{self._born}", record)

    def _full(self, *, is_last: bool) -> Record:
        glance = self._sampled.glance()
        if is_minor(glance) and glance.busy_seconds < _BRIEF_SECONDS:
            return self._sampled.interim(is_last=is_last)
        return self._sampled.full(is_last=is_last)

    def on_tick(self) -> None:
        self._sampled.read_level()
        if (request := self._mailbox.last_request()) > self._answers:
            self._answers = request
            self._post(self._full(is_last=False))

    def save(self) -> None:
        if not is_running(self._settings.main_pid):  # it was killed
            self._mailbox.remove()
        if self._mailbox.exists():
            self._post(self._sampled.interim())
        else:
            self.close()

    def on_exit(self) -> None:
        if not is_running(self._settings.main_pid):
            self._mailbox.remove()
        if self._mailbox.exists():
            self._post(self._full(is_last=True), has_ended=True)

    on_sigterm = on_exit

    def on_fork(self) -> None:
        self._sampled.close_in_fork()
        follow_this_fork(self._settings)

    def clean_up(self) -> None:
        self._sampled.close()


class _ForkServer(Watcher):
    """It runs none of the program, and must have no threads. Only its forks are followed."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def on_fork(self) -> None:
        follow_this_fork(self._settings)


def follow_this_child(text: str) -> None:
    """Python is starting, in a process that the program or one of its workers has made."""
    settings, words = Settings.from_text(text), sys.orig_argv
    if names.runs_helper(words, "forkserver"):
        _ForkServer(settings).take_over()
    elif settings.main_pid != system.getpid() and not names.runs_helper(words, "resource_tracker"):
        Worker(settings, names.command_name(words), is_fork=False).start()


def follow_this_fork(settings: Settings) -> None:
    Worker(settings, "fork", is_fork=True).start()
