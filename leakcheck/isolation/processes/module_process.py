"""A process that imports one test module, and then forks for each test or runs one test itself."""

import ctypes
import faulthandler
import os
import pkgutil
import signal
import sys
from atexit import _run_exitfuncs
from collections.abc import Callable
from contextlib import suppress
from io import IOBase
from signal import signal as set_handler
from traceback import print_exc
from typing import NoReturn

from leakcheck.isolation import current, events
from leakcheck.isolation.coverage import Measurement
from leakcheck.isolation.messages import Job, Load, Loaded
from leakcheck.isolation.options import IsolationError, IsolationOptions
from leakcheck.isolation.processes.channel import Channel
from leakcheck.isolation.processes.forking import Forker, hazard, keep_exit_statuses, native_hazard
from leakcheck.isolation.processes.inheritance import Inheritance
from leakcheck.isolation.spool import Spool
from leakcheck.tf.startup import process
from leakcheck.unpatched import gc, system

#: Makes a child write down where its threads are, and die.
DUMP_SIGNAL = getattr(signal, "SIGUSR2", None)
_flush_c_streams = None if sys.platform == "win32" else ctypes.CDLL(None).fflush


class ModuleProcess:
    """The process that imports one test module. The module's entry does the import, and then calls `serve`."""

    def __init__(self, load: Load, channel: Channel | None) -> None:
        self.spool = Spool(load.spool)
        self.measurement: Measurement | None = None
        #: Why the test must fail without running. The entry reports it as the test's own set-up error.
        self.refusal: IsolationError | None = None
        self._culprit: str | None = None
        self._load = load
        self._channel = channel
        self._inheritance = Inheritance()
        self._devices: process.Devices | None = None
        self._pid = system.getpid()
        self._streams = [sys.stdout, sys.stderr]

    def live(self) -> NoReturn:
        status = 1
        try:
            current.loading = True
            faulthandler.enable(self.spool.open("fault"))
            if self._load.job and self._load.early is not None:
                os.environ.update(self._load.early)
                self._configure(self._load.job.options)
            pkgutil.resolve_name(self._load.module.entry)(self._load.module.argument, self)
            status = 0
        except SystemExit as error:
            status = error.code if isinstance(error.code, int) else 1
        except BaseException:
            print_exc(file=sys.__stderr__)
        finally:
            self._exit(status)

    def has_loaded(self, name: str) -> None:
        """Record that `name` was loaded before the module. If a fork is unsafe by now, the message names it."""
        if self._channel is not None and self._load.job is None and self._culprit is None and self._hazard():
            self._culprit = name

    def serve(self, run: Callable[[Job], None]) -> None:
        """Call `run` in each child. Return in the module process only, when it is time to wind up."""
        current.loading = False
        self._streams += sys.stdout, sys.stderr
        if job := self._load.job:
            if job.options.configures_devices and self._load.early is None and process.runtime_started():
                self.post(events.DevicesTooLate(process.device_settings()))
            else:
                self._run(job, run)
        else:
            self._fork_for_each(run)
        gc.freeze()  # a runner that collects on its way out need not walk all of TensorFlow

    def post(self, event: events.Event) -> None:
        if system.getpid() == self._pid:  # a fork made by the test must not report a second outcome
            self.spool.post(event)

    def _hazard(self) -> str | None:
        return hazard() or native_hazard()

    def _fork_for_each(self, run: Callable[[Job], None]) -> None:
        assert self._channel is not None
        if (reason := self._hazard()) is None:
            process.index_kernels()
            reason = process.started()
        self._inheritance.after_import()
        on_sigchld = keep_exit_statuses()
        with suppress(EOFError):
            self._channel.send(Loaded(reason, self._culprit, process.import_settings()))
        forker = Forker(self._channel)
        job = forker.next_message()
        if on_sigchld is not None:
            set_handler(signal.SIGCHLD, on_sigchld)
        if not forker.forked:
            return
        status = 1
        try:
            forker.channel.close()
            self._pid = system.getpid()
            self._inheritance.after_fork()
            self._run(job, run)
            status = 0
        except BaseException:
            print_exc(file=sys.__stderr__)
        finally:
            self._exit(status)

    def _run(self, job: Job, run: Callable[[Job], None]) -> None:
        current.options = job.options
        fault = self.spool.open("fault")
        faulthandler.enable(fault)
        if DUMP_SIGNAL is not None and job.options.timeout is not None:
            faulthandler.register(DUMP_SIGNAL, fault, chain=True)
        if job.options.configures_devices:
            if self._load.early is None:
                self._configure(job.options)
            self._prove(job.proved)
        settings = process.import_settings()
        if job.coverage is not None:
            self.measurement = Measurement(job.coverage)
        self.post(events.Started())
        try:
            run(job)
        except KeyboardInterrupt:
            self.post(events.Interrupted())
        if self.measurement is not None:
            self.post(events.Covered(self.measurement.finish()))
        self.post(
            events.Ended(process.imported_frameworks() if process.import_settings() == settings else [])
        )

    def _configure(self, options: IsolationOptions) -> None:
        try:
            self._devices = process.configure(
                options.memory_limit, options.logical_devices, options.device_type
            )
        except process.DeviceError as error:
            self.refusal = IsolationError(str(error))

    def _prove(self, before: bool) -> None:
        try:
            if self._devices is not None:
                process.prove(self._devices, before)
                self.post(events.DevicesProved())
        except process.DeviceError as error:
            self.refusal = IsolationError(str(error))

    def _exit(self, status: int) -> NoReturn:
        """Run the exit handlers and flush, but skip the half second in which Python takes TensorFlow apart."""
        try:
            _run_exitfuncs()
            # What a test has left in their place may be a mock.
            left = [stream for stream in (sys.stdout, sys.stderr) if issubclass(type(stream), IOBase)]
            for stream in (*left, *self._streams):
                with suppress(Exception):
                    stream.flush()
            if _flush_c_streams is not None:
                _flush_c_streams(None)
        finally:
            system._exit(status)
