"""The parent's side of a server and of a module process."""

from contextlib import suppress

from leakcheck.isolation import disk
from leakcheck.isolation.messages import Job, Load, Loaded, Module, Origin
from leakcheck.isolation.processes.channel import Channel
from leakcheck.isolation.processes.crash import Crash, describe_status, read_crash
from leakcheck.isolation.processes.started import Forked, Janitor, Spawned
from leakcheck.isolation.spool import Spool
from leakcheck.isolation.watch import IMPORT_SECONDS

#: What a module process gets for its exit handlers and the end of its session.
_WIND_UP_SECONDS = 30.0
#: Ample for a process that has nothing left to do but exit.
_EXIT_SECONDS = 1.0


class StartFailed(Exception):
    """A server or a module process died, or hung, before it could run a test."""

    def __init__(self, crash: Crash) -> None:
        self.crash = crash


class ServerHandle:
    """Starts a server, and tells it what to import."""

    def __init__(self, origin: Origin, settings: dict[str, str], folder: str, janitor: Janitor) -> None:
        self.frameworks: list[str] = []
        self._settings = settings
        self._hazard: str | None = None
        self._unanswered = 0
        self._spool = Spool.create(folder)
        self.channel, theirs = Channel.pair()
        self._process = Spawned(theirs, origin, self._spool, janitor)

    @property
    def alive(self) -> bool:
        return not self._process.wait(0)

    def preload(self, frameworks: list[str]) -> None:
        """Have it import these, and do not wait for that."""
        if missing := [name for name in frameworks if name not in self.frameworks]:
            self.frameworks += missing
            self._unanswered += 1
            with suppress(EOFError):
                self.channel.send((missing, self._settings))

    def hazard(self) -> str | None:
        """Wait for the imports, and return why it cannot be forked, or None."""
        try:
            while self._unanswered:
                self._hazard = self.channel.receive() or self._hazard
                self._unanswered -= 1
        except EOFError:
            raise self.death() from None
        return self._hazard

    def death(self) -> StartFailed:
        self._process.wait(_EXIT_SECONDS)
        self._process.close()
        cause = f"The server for isolated tests {describe_status(self._process.status or 0)}."
        return StartFailed(read_crash(cause, self._spool))

    def close(self) -> None:
        self.channel.hang_up(0 if self._unanswered else _EXIT_SECONDS)
        self._process.close()


class ModuleHandle:
    """Starts a module process, and has it fork a child for each test."""

    def __init__(self, module: Module, server: ServerHandle, folder: str, janitor: Janitor) -> None:
        self.has_frameworks = bool(server.frameworks)
        self.spool = Spool.create(folder)
        self._module = module
        self._janitor = janitor
        self._spare: Forked | None = None
        self._loaded = False
        self._process = Forked(server.channel, janitor)

    @property
    def alive(self) -> bool:
        return not self._process.channel.ready(0)  # an idle one says nothing, so anything to read is its end

    def load(self, timeout: float | None) -> Loaded:
        channel = self._process.channel
        cause = "timed out"
        try:
            channel.send(Load(self._module, self.spool.folder))
            if channel.ready(timeout and timeout + IMPORT_SECONDS):
                loaded: Loaded = channel.receive()
                self._loaded = True
                return loaded
        except EOFError:
            cause = "died"
        self._process.kill()
        with suppress(EOFError):
            while not self._process.wait(_EXIT_SECONDS):
                pass
            if cause == "died":
                cause = describe_status(self._process.status or 0)
        raise StartFailed(read_crash(f"The process that imports {self._module.name} {cause}.", self.spool))

    def start(self, job: Job) -> Forked:
        """Return a child that is running the job."""
        self.spool.clear()
        child, self._spare = self._spare, None
        if child is None or child.channel.ready(0):
            if child is not None:
                child.close()
            child = Forked(self._process.channel, self._janitor)
        try:
            child.channel.send(job)
            with suppress(EOFError, OSError):  # the next child is forked while this one runs
                self._spare = Forked(self._process.channel, self._janitor)
        except BaseException:
            child.close()
            raise
        return child

    def close(self) -> None:
        if self._spare is not None:
            self._spare.close()
        try:
            self._process.channel.hang_up(_WIND_UP_SECONDS if self._loaded else 0)
        finally:
            self._process.close()
            disk.remove_folder(self.spool.folder)
