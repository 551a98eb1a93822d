"""Output that suits where it goes: colour and progress on a terminal, plain text in a pipe."""

import contextlib
import os
import shutil
import sys
from typing import TextIO

from leakcheck.reports.model import printable


class Terminal:
    """Writes to the streams that the command started with, whatever the target makes of `sys.stdout`."""

    def __init__(self, color: str = "auto") -> None:
        self._out, self._err = sys.stdout, sys.stderr
        dumb = os.environ.get("TERM") == "dumb"
        can_color = bool(os.environ.get("FORCE_COLOR")) or (_is_terminal(self._out) and not dumb)
        wanted = can_color and not os.environ.get("NO_COLOR")
        self.color = color == "always" or (color == "auto" and wanted)
        self.shows_progress = _is_terminal(self._err) and not dumb
        self._progress_width = 0

    def show(self, text: str) -> None:
        """Print a result."""
        self.progress("")
        _write(self._out, text.rstrip("\n") + "\n")

    def say(self, message: str) -> None:
        """Print a one-line remark beside the results."""
        self.progress("")
        _write(self._err, f"leakcheck: {printable(message)}\n")

    def progress(self, message: str) -> None:
        """Replace the progress line. An empty message takes it away."""
        if self.shows_progress and (message or self._progress_width):
            line = (
                f"leakcheck: {printable(message)}"[: shutil.get_terminal_size().columns - 1]
                if message
                else ""
            )
            # The cursor goes back to the start, so that the target's own output overwrites the line.
            _write(self._err, f"\r{line:<{self._progress_width}}\r")
            self._progress_width = len(line)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and not stream.closed and stream.isatty()


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None or stream.closed:
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would fail again on its last flush, with exit code 120.
        with contextlib.suppress(OSError), open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), stream.fileno())
