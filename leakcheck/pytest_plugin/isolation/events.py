"""What a child tells a parent that runs pytest, beside the events of leakcheck.isolation.events."""

from dataclasses import dataclass
from typing import Any, Literal

from leakcheck.isolation.events import Event

Phase = Literal["setup", "call", "teardown"]


@dataclass(frozen=True)
class PhaseBegan(Event):
    """From here on, a crash is a failure of this phase."""

    phase: Phase


@dataclass(frozen=True)
class Reported(Event):
    """A report as pytest serialises it. It `is_flattened` if that turned its failure into text."""

    data: dict[str, Any]
    is_flattened: bool


@dataclass(frozen=True)
class Logged(Event):
    """The test wrote this to pytest's log file."""

    text: str


@dataclass(frozen=True)
class StopAsked(Event):
    """The test set `session.shouldstop`."""

    reason: bool | str


@dataclass(frozen=True)
class ExitAsked(Event):
    """The test called `pytest.exit`."""

    reason: str
    returncode: int | None


@dataclass(frozen=True)
class NotFound(Event):
    """A fresh import of the file does not give the test."""

    reason: str


@dataclass(frozen=True)
class FileSkipped(Event):
    """A fresh import of the file skipped all of it."""

    longrepr: object
