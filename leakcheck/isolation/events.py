"""What a child tells the parent while it runs a test. Each runner adds events of its own."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from leakcheck.isolation.pickling import PackedWarning


@dataclass(frozen=True)
class Event:
    """Something that happened in a child. It travels by its class's name, so no two may share one."""


Listener = Callable[[Event], None]


def refuse(event: object) -> NoReturn:
    """The last case of every `match` on events: a dropped one could be a test's failure."""
    raise TypeError(f"leakcheck does not know the event {event!r}")


def class_named(name: str) -> type[Event]:
    return next((each for each in Event.__subclasses__() if each.__name__ == name), None) or refuse(name)


@dataclass(frozen=True)
class DevicesTooLate(Event):
    """The import started the runtime before the devices could be configured. See `Load.early`."""

    settings: dict[str, str]


@dataclass(frozen=True)
class DevicesProved(Event):
    """The devices were found to be as the test asked."""


@dataclass(frozen=True)
class Started(Event):
    """The imports are over, and the test begins."""


@dataclass(frozen=True)
class Output(Event):
    """The test wrote to "stdout" or "stderr"."""

    stream: str
    text: str

    def show(self) -> None:
        """Write it to the same stream of this process, spelling out what that cannot encode."""
        stream = getattr(sys, self.stream)
        encoding = getattr(stream, "encoding", None)
        encoding = encoding if isinstance(encoding, str) else "utf-8"
        stream.write(self.text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()


@dataclass(frozen=True)
class Warned(Event):
    """The test issued a warning."""

    warning: PackedWarning


@dataclass(frozen=True)
class Interrupted(Event):
    """The test raised KeyboardInterrupt."""


@dataclass(frozen=True)
class Covered(Event):
    """coverage.py measured this during the test."""

    data: bytes


@dataclass(frozen=True)
class Ended(Event):
    """The test is over, and these frameworks are worth importing ahead of the next."""

    frameworks: list[str]
