"""The private folder in which workers leave their reports for the main process."""

import contextlib
import shutil
import stat
import sys
from typing import NamedTuple

from leakcheck.reports.model import ReportData
from leakcheck.unpatched import SEPARATOR, pickle, read_file, system, write_and_close

_RECORD, _REQUEST = ".record", "request"


class Record(NamedTuple):
    """What one process says of itself."""

    report: ReportData
    uses_tensorflow: bool
    gained: int
    """The process memory that it has gained, without the import of TensorFlow."""
    busy_seconds: float
    pid: int = 0
    name: str = ""
    """What it runs. The workers of a pool have the same name."""
    order: tuple[tuple[int, ...], float] = ((), 0.0)
    """Sorts the workers of one name as they were started."""
    is_fork: bool = False
    answers: int = 0
    """The last request that it has answered."""
    has_ended: bool = False


class Mailbox:
    """The first worker makes the folder, so a run without workers leaves nothing even when it is killed."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._read: dict[str, Record] = {}

    def _path(self, name: str) -> str:
        return self.folder + SEPARATOR + name

    def create(self) -> None:
        with contextlib.suppress(FileExistsError):
            system.mkdir(self.folder, 0o700)

    def exists(self) -> bool:
        """Records are pickles, so a folder that another user could write to does not count."""
        try:
            status = system.lstat(self.folder)
        except OSError:
            return False
        is_private = sys.platform == "win32" or (
            status.st_uid == system.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        )
        return stat.S_ISDIR(status.st_mode) and is_private

    def remove(self) -> None:
        """It is renamed first, so that no worker adds a file while it is emptied."""
        with contextlib.suppress(OSError):
            system.rename(self.folder, gone := f"{self.folder}-ended")
            shutil.rmtree(gone, ignore_errors=True)

    def _write(self, name: str, content: bytes) -> None:
        flags = system.O_WRONLY | system.O_CREAT | system.O_TRUNC | getattr(system, "O_BINARY", 0)
        write_and_close(system.open(scratch := self._path(f"{name}.new"), flags, 0o600), content)
        system.replace(scratch, self._path(name))

    def post(self, key: str, record: Record) -> None:
        if self.exists():
            self._write(key + _RECORD, pickle.dumps(record))

    def records(self) -> list[Record]:
        """Return the latest record of every worker."""
        with contextlib.suppress(OSError):
            for name in system.listdir(self.folder) if self.exists() else ():
                if name.endswith(_RECORD) and not (name in self._read and self._read[name].has_ended):
                    self._read[name] = pickle.loads(read_file(self._path(name)))
        return list(self._read.values())

    def request(self) -> int:
        """Ask every worker for a full report, and return the number of the request."""
        number = self.last_request() + 1
        self._write(_REQUEST, b"%d" % number)
        return number

    def last_request(self) -> int:
        try:
            return int(read_file(self._path(_REQUEST)))
        except (OSError, ValueError):
            return 0
