"""The `leakcheck` command. docs/command-line.md describes it."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from leakcheck import __version__
from leakcheck.cli.outcome import Exit, UsageError
from leakcheck.cli.terminal import Terminal

# Each is a module of this package, whose `main` parses the words that follow the command.
_COMMANDS = {
    "report": "check tests, a script or a function, or combine saved reports",
    "doctor": "show what can be measured on this machine",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="leakcheck",
        description="Find TensorFlow memory leaks, and see who holds the memory.",
        epilog="`leakcheck COMMAND --help` says more.",
        allow_abbrev=False,
        exit_on_error=False,
    )
    parser.add_argument("--version", action="version", version=f"leakcheck {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, text in _COMMANDS.items():
        commands.add_parser(name, help=text)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    first, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    terminal = Terminal()
    try:
        try:
            command = _parser().parse_known_args([first or "--help"])[0].command
        except SystemExit:  # it has printed the help or the version
            return int(Exit.CLEAN if first else Exit.USAGE)
        except argparse.ArgumentError:
            command = None
        if command is None:
            raise UsageError(
                f"{first!r} is not a command: use `leakcheck report TARGET` or `leakcheck doctor`"
            )
        return int(import_module(f"{__name__}.{command}").main(rest))
    except UsageError as error:
        terminal.say(f"error: {error}")
        return int(Exit.USAGE)
    except KeyboardInterrupt:
        terminal.say("stopped by Ctrl-C before the report was finished")
        return int(Exit.TARGET_FAILED)
