"""The arguments of `leakcheck report`: which kind of target they name, and which options are ours."""

import argparse
import difflib
import glob
import os
import re
from collections.abc import Sequence
from typing import NoReturn

from leakcheck.cli.outcome import UsageError
from leakcheck.sizes import parse_size

DEFAULT_REPEAT = 12
DEFAULT_WARMUP = 2

_DESCRIPTION = """\
Run TARGET, and report what holds TensorFlow's memory.

targets:
  tests/  test_a.py  test_a.py::test_b   tests, run by pytest (default: the current folder)
  train.py [ARGS]  -m MODULE [ARGS]      a program, sampled as it runs
  package.module:function                a function, called again and again
  a.json b.json                          saved reports, merged

All ARGS after a program go to that program, so put the options below before it.
After tests, any ARGS that are not listed below go to pytest."""
_EPILOG = "exit codes: 0 clean, 1 failing findings, 2 bad usage or input, 3 the target itself failed"

_FUNCTION = re.compile(r"(?:[\w.]+|.+\.py):[\w.]+(?:\(\))?")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py")
_PROGRAMS = ("script", "module", "function")
_RUN = ("tests", *_PROGRAMS)
_APPLIES_TO = {
    "repeat": (("function",), "a module:function target"),
    "warmup": (("function",), "a module:function target"),
    "creation_sites": (_RUN, "a target that runs"),
    "devices": (_RUN, "a target that runs"),
    "duration": (_PROGRAMS, "a program or a function as the target"),
    "max_memory": (_PROGRAMS, "a program or a function as the target; tests have --leakcheck-max-memory"),
}
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+) ?(|ms|s|m|min|h|d)")
_UNIT_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_LEAST_MEMORY = 2**20  # Python itself takes more, so a smaller limit has lost its unit


class Arguments(argparse.Namespace):
    """The parsed command line of `leakcheck report`."""

    kind: str
    """One of "tests", "script", "module", "function" and "reports"."""
    target: str
    rest: list[str]
    """The program's or pytest's arguments, or the names of all saved reports."""
    misplaced: list[str]
    """leakcheck's options that were written after a program. The program receives them."""
    module: list[str] | None
    json: str | None
    html: str | None
    graph: str | None
    color: str
    fail_on: list[str] | None
    ignore: list[str] | None
    baseline: str | None
    devices: str | None
    creation_sites: bool | None
    repeat: int | None
    warmup: int | None
    duration: float | None
    max_memory: int | None


class _Parser(argparse.ArgumentParser):
    """Raises `UsageError` where argparse would print and exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `leakcheck report --help`)")


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of calls")
    return int(text)


def _duration(text: str) -> float:
    match = _DURATION.fullmatch(text.strip())
    if match is None or not float(match[1]):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a time above zero: give seconds, or 90s, 10m or 2h"
        )
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def _memory(text: str) -> int:
    try:
        nbytes = parse_size(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512MiB or 8GB") from None
    if nbytes < _LEAST_MEMORY:
        raise argparse.ArgumentTypeError(f"{text!r} is less than any program needs: give a size such as 8GiB")
    return nbytes


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _parser() -> tuple[_Parser, list[str]]:
    """Return a parser of our options alone, and their names."""
    parser = _Parser(
        prog="leakcheck report",
        usage="%(prog)s [options] [TARGET] [ARGS]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    output = parser.add_argument_group("output").add_argument
    verdict = parser.add_argument_group("verdict").add_argument
    run = parser.add_argument_group("running").add_argument
    actions = [
        output("--json", metavar="FILE", help="save the report as JSON"),
        output("--html", metavar="FILE", help="save the report as one HTML page that works offline"),
        output("--graph", metavar="FILE", help="draw the reference chains to a .svg, .png or .dot file"),
        output(
            "--color",
            choices=("auto", "always", "never"),
            default="auto",
            help="when to use color (default: auto)",
        ),
        verdict(
            "--fail-on",
            metavar="KINDS",
            type=_words,
            action="extend",
            help="the kinds of finding that give exit code 1, comma-separated, or none (default: leak,growth)",
        ),
        verdict(
            "--ignore",
            metavar="PATTERN",
            action="append",
            help="accept findings with this fingerprint, or whose reference chain matches this glob (repeatable)",
        ),
        verdict(
            "--baseline",
            metavar="FILE",
            help="accept the findings in a baseline that the pytest plugin wrote",
        ),
        run(
            "--devices",
            metavar="NAMES",
            help="the devices whose memory to measure: GPU, CPU, all, or a name such as GPU:0",
        ),
        run("--creation-sites", action="store_true", default=None, help="show where each tensor was made"),
        run(
            "--repeat",
            metavar="N",
            type=_count,
            help=f"how many calls of a function target to measure (default: {DEFAULT_REPEAT})",
        ),
        run(
            "--warmup",
            metavar="N",
            type=_count,
            help=f"how many warm-up calls to make first (default: {DEFAULT_WARMUP})",
        ),
        run(
            "--duration",
            metavar="TIME",
            type=_duration,
            help="stop a program or function after this time, such as 90s, 10m or 2h, and report",
        ),
        run(
            "--max-memory",
            metavar="SIZE",
            type=_memory,
            help="stop a program or function once its processes use more than this, such as 8GiB, and report",
        ),
        run(
            "--as",
            dest="kind",
            choices=("tests", "script", "reports"),
            help="what kind of target this is (default: guessed from its name)",
        ),
    ]
    return parser, [action.option_strings[0] for action in actions]


def parse_arguments(argv: Sequence[str]) -> Arguments:
    parser, names = _parser()
    ours, target, rest, is_module = _split(argv, names)
    arguments = parser.parse_args(ours, Arguments())
    kind = "module" if is_module else arguments.kind or _kind_of(target)
    arguments.misplaced = []
    if kind in ("script", "module"):
        arguments.misplaced = [word for word in rest if word.partition("=")[0] in names]
    else:
        end = rest.index("--") if "--" in rest else len(rest)
        rest = parser.parse_known_args(rest[:end], arguments)[1] + rest[end + 1 :]
    if kind in ("function", "reports"):
        for word in rest:
            if word.startswith("-"):
                raise _unknown(word, names)
        if kind == "reports":
            rest = [path for name in (target, *rest) for path in _expand(name)]
        elif rest:
            raise UsageError(f"a function takes no arguments, but {rest[0]!r} follows {target}")
    for option, (kinds, where) in _APPLIES_TO.items():
        if getattr(arguments, option) is not None and kind not in kinds:
            raise UsageError(f"--{option.replace('_', '-')} needs {where}")
    arguments.kind, arguments.target, arguments.rest = kind, target, rest
    return arguments


def _split(argv: Sequence[str], names: Sequence[str]) -> tuple[list[str], str, list[str], bool]:
    """Return the words before the target, the target, the words after it, and whether -m named it."""
    index = 0
    while index < len(argv):
        word, before, after = argv[index], list(argv[:index]), list(argv[index + 1 :])
        if word == "-m" and not after:
            raise UsageError("-m needs the name of a module")
        if word == "-m" or (word == "--" and after):
            return before, after[0], after[1:], word == "-m"
        if not word.startswith("-"):
            return before, word, after, False
        if word.partition("=")[0] not in (*names, "-h", "--help", "--"):
            raise _unknown(word, names, "Options for pytest or a program go after the target.")
        index += 2 if word in names and word != "--creation-sites" else 1
    return [word for word in argv if word != "--"], os.curdir, [], False


def _unknown(word: str, names: Sequence[str], advice: str = "See `leakcheck report --help`.") -> UsageError:
    close = difflib.get_close_matches(word.partition("=")[0], names, n=1, cutoff=0.75)
    return UsageError(f"unknown option {word}. " + (f"Did you mean {close[0]}?" if close else advice))


def _kind_of(target: str) -> str:
    path = target.partition("::")[0]
    if target.lower().endswith(".json"):
        return "reports"
    if not os.path.exists(path):
        if _FUNCTION.fullmatch(target):
            return "function"
        is_dotted = all(part.isidentifier() for part in path.split(".")) and not path.endswith(".py")
        advice = f". For a module use `-m {path}`, and for a function `{path}:NAME`" if is_dotted else ""
        raise UsageError(f"there is no file or folder {path!r}{advice}")
    name = os.path.basename(path)
    if "::" in target or os.path.isdir(path) or _TEST_FILE.fullmatch(name):
        return "tests"
    suffix = os.path.splitext(name)[1]
    if suffix in (".py", ".pyw", ""):
        return "script"
    if suffix == ".ipynb":
        raise UsageError(f"{target} is a notebook: use leakcheck.Monitor in it, or export it as a script")
    raise UsageError(f"{target} is neither .py nor .json: say what it is with --as script, tests or reports")


def _expand(name: str) -> list[str]:
    """Windows shells leave wildcards to the program."""
    return [name] if os.path.exists(name) else sorted(glob.glob(name)) or [name]
