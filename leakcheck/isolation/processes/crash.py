"""How a child ended, in words."""

import re
import signal
from dataclasses import dataclass

from leakcheck.isolation.spool import STREAMS, Spool

_RUNNER_FRAME = re.compile(
    r'  File ".*[/\\](_pytest|pluggy|unittest|leakcheck)[/\\]|  File "<string>", line \d+ in <module>'
)
_LAST_LINES = 40  # about a screen
_STACK_BYTES = 1 << 16  # room for the stacks of dozens of threads


@dataclass(frozen=True)
class Crash:
    """A child that died or timed out, with its stack and its last output."""

    cause: str
    stack: str = ""
    stdout: str = ""
    stderr: str = ""

    def __str__(self) -> str:
        parts = [self.cause, self.stack]
        parts += [f"Last {name}:\n{text}" for name in STREAMS if (text := getattr(self, name))]
        return "\n\n".join(filter(None, parts))


def read_crash(cause: str, spool: Spool, starts: list[int] | None = None) -> Crash:
    """Gather what a dead process left. A runner keeps what it captures in "captured-stdout" and so on."""
    stdout, stderr = (
        _last_lines(spool.tail(name, start) + spool.tail(f"captured-{name}"))
        for name, start in zip(STREAMS, starts or [0, 0], strict=True)
    )
    lines = spool.tail("fault", limit=_STACK_BYTES).splitlines()
    # The list of extension modules runs to hundreds of names.
    kept = [
        line for line in lines if not (line.startswith("Extension modules:") or _RUNNER_FRAME.match(line))
    ]
    return Crash(cause, "\n".join(kept).strip(), stdout, stderr)


def describe_status(status: int) -> str:
    """Return "was killed by SIGSEGV (Segmentation fault)" and the like."""
    if status > 255:
        return f"exited with status {status:#x}"  # Windows reports a crash this way
    if status >= 0:
        return f"exited with status {status}"
    try:
        text = f"was killed by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    except ValueError:
        return f"was killed by signal {-status}"
    return text + (
        ", which is also how the system ends a process that is out of memory" if status == -9 else ""
    )


def _last_lines(text: str) -> str:
    lines = text.rstrip().splitlines()
    return "\n".join(["[...]", *lines[-_LAST_LINES:]] if len(lines) > _LAST_LINES else lines)
