"""The files through which a child talks to the parent.

A pipe would fill up, lose its tail in a crash, and stay open in whatever the test has spawned. Files do none
of that, and work on every platform.
"""

from codecs import getincrementaldecoder
from collections.abc import Iterator
from contextlib import suppress
from struct import Struct

from leakcheck.isolation import disk
from leakcheck.isolation.events import Event, Output, Started, class_named
from leakcheck.unpatched import SEPARATOR, pickle, system

STREAMS = ("stdout", "stderr")
_LENGTH = Struct("!Q")
_CHUNK = 1 << 20  # output is passed on in pieces, so that a flood does not fill the parent's memory
_TAIL_BYTES = 8192  # a screen or two


class Spool:
    """One folder per module process. Its children use it one after another."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    @classmethod
    def create(cls, within: str) -> "Spool":
        with suppress(FileExistsError):
            system.mkdir(within, 0o700)  # a test may have emptied the temporary folder
        spool = cls(disk.new_folder(within))
        for name in (*STREAMS, "events"):
            disk.append(spool.path(name), b"")
        return spool

    def path(self, name: str) -> str:
        return self.folder + SEPARATOR + name

    def clear(self) -> None:
        for name in system.listdir(self.folder):
            if self.size(name):
                system.truncate(self.path(name), 0)

    def open(self, name: str) -> int:
        """Return a descriptor that appends to the file."""
        return disk.open_to_append(self.path(name))

    def size(self, name: str) -> int:
        try:
            return system.stat(self.path(name)).st_size
        except FileNotFoundError:
            return 0

    def sizes(self) -> list[int]:
        return [self.size(name) for name in STREAMS]

    def post(self, event: Event) -> None:
        """Append an event, with how much output came before it."""
        # By name, since pickle would look for the class with `__import__`, which a test may have patched.
        body = pickle.dumps((event.__class__.__name__, event.__dict__, self.sizes()))
        # Opened each time, since a test may close every descriptor that it does not know.
        disk.append(self.path("events"), _LENGTH.pack(len(body)) + body)

    def tail(self, name: str, start: int = 0, limit: int = _TAIL_BYTES) -> str:
        """Return the end of a file as text."""
        size = self.size(name)
        if size <= start:
            return ""
        begin = max(start, size - limit)
        cut = "[...]" if begin > start else ""
        return cut + disk.read(self.path(name), begin, size - begin).decode(errors="replace")


class Reader:
    """Follows a spool, and gives the child's output in order with its events."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._position = 0
        #: Where the test's output begins. What lies before is the import's, and the parent has shown its own.
        self.starts: list[int] | None = None
        self._shown = [0, 0]
        self._decoders = [getincrementaldecoder("utf-8")("replace") for _ in STREAMS]

    def news(self) -> Iterator[Event]:
        sizes = self._spool.sizes()
        for event, before in self._events():
            if isinstance(event, Started):
                self.starts, self._shown = before, list(before)
            yield from self._output(before)
            yield event
        yield from self._output(sizes)

    def _events(self) -> Iterator[tuple[Event, list[int]]]:
        path = self._spool.path("events")
        while len(head := disk.read(path, self._position, _LENGTH.size)) == _LENGTH.size:
            (length,) = _LENGTH.unpack(head)
            if len(body := disk.read(path, self._position + len(head), length)) < length:
                return
            self._position += len(head) + length
            name, fields, before = pickle.loads(body)
            yield class_named(name)(**fields), before

    def _output(self, sizes: list[int]) -> Iterator[Output]:
        for index, name in enumerate(STREAMS if self.starts is not None else ()):
            while (missing := sizes[index] - self._shown[index]) > 0:
                data = disk.read(self._spool.path(name), self._shown[index], min(missing, _CHUNK))
                self._shown[index] += min(missing, _CHUNK)
                yield Output(name, self._decoders[index].decode(data))
