"""Messages over a socket between the parent and one forked process.

It uses `_socket`, since tests that forbid the network replace what is in `socket`.
"""

import _socket
import select
from contextlib import suppress
from struct import Struct
from typing import Any

from leakcheck.unpatched import pickle, system, time

_LENGTH = Struct("!Q")
_DESCRIPTOR = Struct("i")
_poll: Any = getattr(select, "poll", None)  # Windows has none, and makes no channels


class Channel:
    """One end of a socket that carries pickles. `send` and `receive` raise EOFError once the other has gone."""

    def __init__(self, descriptor: int) -> None:
        system.set_inheritable(descriptor, False)
        self._end = _socket.socket(fileno=descriptor)
        self._end.setblocking(True)  # whatever socket.setdefaulttimeout() says
        self._received: list[int] = []

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        one, other = _socket.socketpair()
        return cls(one.detach()), cls(other.detach())

    def detach(self) -> int:
        """Give up the descriptor, for another process to make a channel of."""
        return self._end.detach()

    def send(self, message: object, passing: int | None = None) -> None:
        body = pickle.dumps(message)
        passed = [] if passing is None else [_DESCRIPTOR.pack(passing)]
        try:
            rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, each) for each in passed]
            self._end.sendmsg([_LENGTH.pack(len(body))], rights)
            self._end.sendall(body)
        except OSError as error:
            raise EOFError from error

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return pickle.loads(self._read(length))

    def take_passed(self) -> "Channel":
        """Return the channel that came with the last message."""
        return Channel(self._received.pop())

    def ready(self, seconds: float | None) -> bool:
        poll = _poll()
        poll.register(self._end, select.POLLIN)
        return bool(poll.poll(None if seconds is None else seconds * 1000))

    def hang_up(self, seconds: float) -> None:
        """Tell the other side to finish, and give it that long to go."""
        deadline = time.monotonic() + seconds
        with suppress(OSError, ValueError):
            self._end.shutdown(_socket.SHUT_WR)
            while self.ready(max(deadline - time.monotonic(), 0)) and self._end.recv(4096):
                pass
        self.close()

    def close(self) -> None:
        self._end.close()
        while self._received:
            system.close(self._received.pop())

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            try:
                more, rights, _, _ = self._end.recvmsg(count - len(data), _socket.CMSG_LEN(_DESCRIPTOR.size))
            except OSError as error:
                raise EOFError from error
            self._received += [_DESCRIPTOR.unpack(packed)[0] for _, _, packed in rights]
            if not more:
                raise EOFError
            data += more
        return data
