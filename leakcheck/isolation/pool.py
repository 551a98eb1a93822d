"""Chooses how each test gets its process, and owns all the processes."""

from _thread import RLock
from collections.abc import Callable
from contextlib import ExitStack

from leakcheck.isolation import coverage, disk
from leakcheck.isolation.events import Listener
from leakcheck.isolation.messages import Job, Load, Module, Origin
from leakcheck.isolation.options import IsolationOptions
from leakcheck.isolation.processes.crash import Crash
from leakcheck.isolation.processes.forking import why_no_fork
from leakcheck.isolation.processes.handles import ModuleHandle, ServerHandle, StartFailed
from leakcheck.isolation.processes.started import Forked, Janitor, Process, Spawned
from leakcheck.isolation.spool import Spool
from leakcheck.isolation.watch import Watch
from leakcheck.tf.startup.process import import_settings, imported_frameworks
from leakcheck.unpatched import system

# Each is a live process with TensorFlow in it. A few allow for tests that alternate between modules or settings.
_MAX_MODULES = 4
_MAX_SERVERS = 3


def _devices(module: Module, options: IsolationOptions) -> object:
    return module, options.memory_limit, options.logical_devices, options.device_type


class Pool:
    """Runs each test in the cheapest process that is safe for it, and keeps what later tests can fork."""

    def __init__(self, origin: Origin, say: Callable[[str], None]) -> None:
        """`say` is called once with each reason why tests cannot use the fast fork."""
        self._origin = origin
        self._say = say
        self._said: set[str] = set()
        self._owner: int | None = system.getpid()
        self._lock = RLock()
        self._folder = disk.new_folder(disk.temporary_folder(origin.environ), "leakcheck-")
        self._janitor = Janitor(self._folder, origin)
        self._servers: dict[frozenset[tuple[str, str]], ServerHandle] = {}
        self._modules: dict[Module, ModuleHandle] = {}
        self._frameworks: list[str] = []
        # A guess at the variables that modules set before they import TensorFlow, and what module processes have found.
        self._usual_settings = import_settings()
        self._settings: dict[Module, dict[str, str]] = {}
        self._proved: set[object] = set()
        self._unforkable: set[Module] = set()
        self._early: dict[Module, dict[str, str]] = {}

    def warm_up(self, frameworks: list[str]) -> None:
        """Start a server on these imports now, so that they overlap with the parent's."""
        if why_no_fork() is None:
            self._usual_settings = import_settings()
            self._learn(frameworks)
            self._server(self._usual_settings)

    def run(
        self,
        module: Module,
        test: object,
        options: IsolationOptions,
        listener: Listener,
        *,
        cover_it: bool = True,
    ) -> Crash | None:
        """Run one test. `listener` gets whatever the module's entry posts."""
        job = Job(
            test,
            options,
            coverage.settings() if cover_it else None,
            _devices(module, options) in self._proved,
        )
        with self._lock:
            try:
                self._learn(imported_frameworks())
                return self._run(module, job, listener)
            except StartFailed as failure:
                self._drop_module(module)
                return failure.crash
            except (EOFError, OSError) as error:
                self._drop_all()
                return Crash(f"The test's process could not be started: {str(error) or 'its server died'}.")
            except BaseException:
                self._drop_all()  # an answer may be under way, and would be taken for the next one
                raise

    def close(self) -> None:
        if system.getpid() == self._owner:
            self._owner = None
            try:
                self._drop_all()
            finally:
                self._janitor.close()
                disk.remove_folder(self._folder)

    def _run(self, module: Module, job: Job, listener: Listener) -> Crash | None:
        if job.options.fresh:
            return self._run_unforked(module, job, listener, None)
        if reason := why_no_fork():
            self._note(f"Each isolated test starts a fresh interpreter, because {reason}.")
            return self._run_unforked(module, job, listener, None)
        handle = self._modules.pop(module, None)
        if handle is not None:
            self._modules[module] = handle  # the most recently used comes last
        if handle is None or not handle.alive:
            self._drop_module(module)
            settings = self._settings.get(module, self._usual_settings)
            server = self._server(settings)
            if hazard := server.hazard():
                self._note(
                    f"Each isolated test starts a fresh interpreter, because importing TensorFlow {hazard}."
                )
                return self._run_unforked(module, job, listener, None)
            if module in self._unforkable:
                return self._run_unforked(module, job, listener, server)
            if (handle := self._load(module, server, settings, job.options.timeout)) is None:
                return self._run(module, job, listener)
        watch = Watch(handle.start(job), handle.spool, job.options.timeout, listener)
        crash = self._follow(watch, module, job)
        if watch.orphaned:
            self._drop_module(module)
        self._learn(watch.frameworks)
        return crash

    def _load(
        self, module: Module, server: ServerHandle, settings: dict[str, str], timeout: float | None
    ) -> ModuleHandle | None:
        """Return a module process to fork, or None if the module needs another server or cannot be forked."""
        while len(self._modules) >= _MAX_MODULES:
            self._drop_module(next(iter(self._modules)))
        try:
            handle = self._modules[module] = ModuleHandle(module, server, self._folder, self._janitor)
        except EOFError:
            raise server.death() from None
        loaded = handle.load(timeout)
        first_time = module not in self._settings
        self._settings.setdefault(module, loaded.settings)
        if first_time and server.frameworks and loaded.settings != settings:
            self._drop_module(module)
            return None
        if loaded.hazard:
            self._note(
                f"Loading {loaded.culprit or module.name} {loaded.hazard}, which makes a fork unsafe. "
                "Each isolated test that needs it loads it again in a fresh process."
            )
            self._unforkable.add(module)
            self._drop_module(module)
            return None
        return handle

    def _run_unforked(
        self, module: Module, job: Job, listener: Listener, server: ServerHandle | None
    ) -> Crash | None:
        """Import the module and run the test in one process: a fork of `server`, or a fresh interpreter."""
        spool = Spool.create(self._folder)
        early = self._early.get(module) if job.options.configures_devices else None
        load = Load(module, spool.folder, job, early)
        with ExitStack() as stack:
            stack.callback(disk.remove_folder, spool.folder)
            child: Process
            if server is None:
                child = Spawned(load, self._origin, spool, self._janitor)
            else:
                child = Forked(server.channel, self._janitor)
                stack.callback(child.close)
                child.channel.send(load)
            watch = Watch(child, spool, job.options.timeout, listener)
            crash = self._follow(watch, module, job)
        if watch.too_late is not None and crash is None:
            self._early[module] = watch.too_late
            return self._run_unforked(module, job, listener, server)
        return crash

    def _follow(self, watch: Watch, module: Module, job: Job) -> Crash | None:
        crash = watch.until_the_end()
        if watch.proved:
            self._proved.add(_devices(module, job.options))
        return crash

    def _server(self, settings: dict[str, str]) -> ServerHandle:
        key = frozenset(settings.items())
        server = self._servers.get(key)
        if server is None or not server.alive:
            if server is not None or len(self._servers) >= _MAX_SERVERS:
                self._drop_all()
            server = self._servers[key] = ServerHandle(self._origin, settings, self._folder, self._janitor)
        server.preload(self._frameworks)
        return server

    def _learn(self, frameworks: list[str]) -> None:
        """Note what the tests import. A module process forked before that would repeat it in each child."""
        self._frameworks += [name for name in frameworks if name not in self._frameworks]
        for module, handle in list(self._modules.items()):
            if self._frameworks and not handle.has_frameworks:
                self._drop_module(module)

    def _note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)

    def _drop_module(self, module: Module) -> None:
        if (handle := self._modules.pop(module, None)) is not None:
            handle.close()

    def _drop_all(self) -> None:
        with ExitStack() as stack:  # module processes first, and all of them even if Ctrl-C cuts one short
            for handles in (self._servers, self._modules):
                while handles:
                    stack.callback(handles.popitem()[1].close)
