"""Messages over a socket between the parent and one forked process."""

import os
import pickle
import selectors
import socket
import struct
import time
from contextlib import suppress
from typing import Any

_LENGTH = struct.Struct("!Q")


class Link:
    """Both `send` and `receive` raise EOFError once the other side has gone."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # whatever socket.setdefaulttimeout() says
        end.set_inheritable(False)
        self._end = end
        self._received: list[int] = []

    def send(self, message: object, passing: socket.socket | None = None) -> None:
        body = pickle.dumps(message)
        try:
            descriptors = [passing.fileno()] if passing else []
            socket.send_fds(self._end, [_LENGTH.pack(len(body))], descriptors)
            self._end.sendall(body)
        except OSError as error:
            raise EOFError from error

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return pickle.loads(self._read(length))

    def take_passed(self) -> "Link":
        """Return the link that came with the last message."""
        return Link(socket.socket(fileno=self._received.pop()))

    def ready(self, seconds: float | None) -> bool:
        with selectors.PollSelector() as selector:
            selector.register(self._end, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def hang_up(self, seconds: float) -> None:
        """Tell the other side to finish, and give it that long to go."""
        deadline = time.monotonic() + seconds
        with suppress(OSError, ValueError):
            self._end.shutdown(socket.SHUT_WR)
            while self.ready(max(deadline - time.monotonic(), 0)) and self._end.recv(4096):
                pass
        self.close()

    def close(self) -> None:
        self._end.close()
        while self._received:
            os.close(self._received.pop())

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            try:
                more, descriptors, _, _ = socket.recv_fds(self._end, count - len(data), 1)
            except OSError as error:
                raise EOFError from error
            self._received += descriptors
            if not more:
                raise EOFError
            data += more
        return data
