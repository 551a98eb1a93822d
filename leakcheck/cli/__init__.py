"""The `leakcheck` command. docs/command-line.md describes it."""

import sys
from collections.abc import Sequence

from leakcheck import __version__
from leakcheck.cli.outcome import Exit, UsageError
from leakcheck.cli.terminal import Terminal

_HELP = """\
usage: leakcheck COMMAND ...

Find TensorFlow memory leaks, and see who holds the memory.

commands:
  report    check tests, a script or a function, or combine saved reports
  doctor    show what can be measured on this machine

`leakcheck COMMAND --help` says more. `leakcheck --version` prints the version.
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    command, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    terminal = Terminal()
    try:
        if command == "report":
            from leakcheck.cli.report import main as report

            return int(report(rest))
        if command == "doctor":
            from leakcheck.cli import doctor

            return doctor.main(rest)
        if command in ("-h", "--help", "--version", ""):
            terminal.show(f"leakcheck {__version__}" if command == "--version" else _HELP)
            return int(Exit.CLEAN if command else Exit.USAGE)
        raise UsageError(f"{command!r} is not a command: use `leakcheck report TARGET` or `leakcheck doctor`")
    except UsageError as error:
        terminal.say(f"error: {error}")
        return int(Exit.USAGE)
    except KeyboardInterrupt:
        terminal.say("stopped by Ctrl-C before the report was finished")
        return int(Exit.TARGET_FAILED)
