"""The files through which a child talks to the parent.

A pipe would fill up, lose its tail in a crash, and stay open in whatever the test has spawned. Files do none
of that, and work on every platform.
"""

import codecs
import os
import pickle
import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

STREAMS = ("stdout", "stderr")
_LENGTH = struct.Struct("!Q")
_CHUNK = 1 << 20


class Spool:
    """One folder per host. Its children use it one after another."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    @classmethod
    def create(cls, within: str) -> "Spool":
        os.makedirs(within, 0o700, exist_ok=True)  # a test may have emptied the temporary folder
        spool = cls(tempfile.mkdtemp(dir=within))
        for name in (*STREAMS, "events"):
            (spool.folder / name).touch()
        return spool

    def clear(self) -> None:
        for path in self.folder.iterdir():
            if path.stat().st_size:
                os.truncate(path, 0)

    def open(self, name: str) -> int:
        """Return a descriptor that appends to the file."""
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
        return os.open(self.folder / name, flags, 0o600)

    def sizes(self) -> list[int]:
        return [os.stat(self.folder / name).st_size for name in STREAMS]

    def post(self, kind: str, payload: object = None) -> None:
        """Append an event, with how much output came before it."""
        body = pickle.dumps((kind, payload, self.sizes()))
        # Opened each time, since a test may close every descriptor that it does not know.
        with open(self.open("events"), "ab") as events:
            events.write(_LENGTH.pack(len(body)) + body)

    def tail(self, name: str, start: int = 0, limit: int = 8192) -> str:
        """Return the end of a file as text."""
        with suppress(OSError), open(self.folder / name, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(start, size - limit))
            cut = "[...]" if size - limit > start else ""
            return cut + file.read(limit).decode(errors="replace")
        return ""


class Reader:
    """Follows a spool. Output comes as ("stdout", text) or ("stderr", text), in order with the events."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._position = 0
        #: Where the test's output begins. What lies before is the import's, and the parent has shown its own.
        self.starts: list[int] | None = None
        self._shown = [0, 0]
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in STREAMS]

    def news(self) -> Iterator[tuple[str, Any]]:
        sizes = self._spool.sizes()
        for kind, payload, before in self._events():
            if kind == "start":
                self.starts, self._shown = before, list(before)
            yield from self._output(before)
            yield kind, payload
        yield from self._output(sizes)

    def _events(self) -> Iterator[tuple[str, Any, list[int]]]:
        with open(self._spool.folder / "events", "rb") as events:
            events.seek(self._position)
            while len(head := events.read(_LENGTH.size)) == _LENGTH.size:
                (length,) = _LENGTH.unpack(head)
                if len(body := events.read(length)) < length:
                    return
                self._position = events.tell()
                yield pickle.loads(body)

    def _output(self, sizes: list[int]) -> Iterator[tuple[str, str]]:
        for index, name in enumerate(STREAMS if self.starts is not None else ()):
            while (missing := sizes[index] - self._shown[index]) > 0:
                with open(self._spool.folder / name, "rb") as file:
                    file.seek(self._shown[index])
                    data = file.read(min(missing, _CHUNK))
                self._shown[index] += min(missing, _CHUNK)
                yield name, self._decoders[index].decode(data)
