"""The files that --json, --html and --graph ask for."""

import contextlib
import os
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module

from leakcheck.cli.outcome import UsageError
from leakcheck.cli.terminal import Terminal
from leakcheck.reports.files import FileFormatError, write_atomically
from leakcheck.reports.overwriting import require_replaceable
from leakcheck.reports.render.graphviz import graph_format
from leakcheck.reports.report import Report

_SAVERS: dict[str, Callable[[Report, str], object]] = {
    "--json": Report.save_json,
    "--html": Report.save_html,
    "--graph": Report.save_graph,
}
_KEPT_CURRENT = ("--json", "--html")


class Outputs:
    """Checks the names before the target runs, so that a slip does not cost a long run."""

    def __init__(self, asked: dict[str, str | None], inputs: Sequence[str], baseline: str | None) -> None:
        """`asked` maps options to file names. `inputs` are saved reports, which only --json may replace."""
        self._files: list[tuple[str, str, str]] = []
        for option, name in asked.items():
            if name is None:
                continue
            path = os.path.abspath(name)  # the target may change the current folder
            taken = [other for _, _, other in self._files] + ([] if option == "--json" else list(inputs))
            taken += [baseline] if baseline else []
            if os.path.realpath(path) in map(os.path.realpath, taken) and path != os.devnull:
                raise UsageError(f"{option} {name}: the command already uses that file")
            if problem := _problem(name, path):
                raise UsageError(f"{option} {name}: {problem}")
            try:
                _require_replaceable(option, name)
            except (OSError, ValueError) as error:
                raise UsageError(f"{option}: {error}") from None
            self._files.append((option, name, path))
        self._current = [(o, path) for o, _, path in self._files if o in _KEPT_CURRENT and _is_plain(path)]
        if any(option == "--html" for option, _ in self._current):
            # A thread that imports while the program runs could wait for a lock that the program holds.
            import_module("leakcheck.reports.render.html")

    @property
    def has_current_files(self) -> bool:
        return bool(self._current)

    def keep_current(self, report: Report) -> None:
        """Write the report of a run that goes on. It says nothing: `save` tells of a file that cannot be written."""
        for option, path in self._current:
            with contextlib.suppress(OSError, FileFormatError):
                if _is_plain(path):
                    _require_replaceable(option, path)
                    if option == "--html":
                        write_atomically(path, report.to_html(drawings=False))
                    else:
                        report.save_json(path)

    def save(self, report: Report, terminal: Terminal) -> bool:
        """Write every file that can be written, and return whether all were."""
        complete = True
        for option, name, path in self._files:
            terminal.progress(f"writing {name}")
            try:
                _require_replaceable(option, path)  # the target may have written there
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("ignore")
                    warnings.simplefilter("always", UserWarning)
                    _SAVERS[option](report, path)
            except (OSError, FileFormatError) as error:
                terminal.say(f"error: {option} {name}: {getattr(error, 'strerror', None) or error}")
                complete = False
            else:
                terminal.say(str(caught[0].message) if caught else f"wrote {name}")
        return complete


def _is_plain(path: str) -> bool:
    """Whether each report replaces the last. /dev/stdout can lead to a plain file, but is the program's stream."""
    is_stream = path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return not is_stream and (os.path.isfile(path) or not os.path.exists(path))


def _require_replaceable(option: str, path: str) -> None:
    kind = graph_format(path) if option == "--graph" else option.removeprefix("--")
    require_replaceable(path, kind)
    if kind in ("svg", "png"):
        require_replaceable(f"{path}.dot", "dot")  # what is written if Graphviz is missing


def _problem(name: str, path: str) -> str:
    if os.path.isdir(path) or name.endswith(("/", os.sep)):
        return "that is a folder; give a file name"
    if name.endswith(".py"):  # as in `report --html train.py`, which would overwrite the script
        return "that is Python source; give the file to write, and then the target"
    if os.path.exists(path) and not os.path.isfile(path):
        return ""
    folder = os.path.dirname(path)
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder):
        return f"{folder} is not a folder"
    return "" if os.access(folder, os.W_OK | os.X_OK) else f"{folder} is not writable"
