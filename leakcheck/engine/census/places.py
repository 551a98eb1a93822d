"""The places where a user can let go of an object, and the command that does it."""

import re
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any, Literal, NamedTuple

from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Objects, Own
from leakcheck.heap.stacks import local_variables, outward
from leakcheck.tf import is_library

_LAST_ERROR = ("last_value", "last_traceback", "last_exc")
_RECENT = ("_", "__", "___")
_NUMBERED = re.compile(r"_[0-9]+")
_FEW_OUTPUTS = 3  # more than this are easier to drop together than by name
_RESET = "%reset -f out"


class Reference(NamedTuple):
    """All the references that one place has to one object."""

    names: tuple[str, ...]
    command: str = ""
    """Nothing if the user has no safe way to drop it."""
    sort: Literal["", "output", "recent output", "passing"] = ""
    """A passing one goes by itself when the cell ends."""


class Places(Own):
    """Knows the globals of every module, the last traceback and, if it runs, IPython's own references."""

    def __init__(self) -> None:
        shell_class = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
        self._shell: Any = getattr(shell_class, "_instance", None)
        self._variables: dict[str, Any] = safe_read.attributes(sys.modules.get("__main__")) or {}
        self._hidden: dict[str, Any] = {}
        self._outputs: dict[int, Any] = {}
        self._parts: dict[int, str] = {}
        self._modules = {
            id(namespace): name
            for name, module in sys.modules.copy().items()
            if (namespace := safe_read.attributes(module)) is not None and namespace.get("__name__") == name
        }
        if (shell := self._shell) is not None:
            self._variables, self._hidden = shell.user_ns, shell.user_ns_hidden
            self._outputs = getattr(shell.history_manager, "output_hist", {})
            for name in ("displayhook", "InteractiveTB", "SyntaxTB", "last_execution_result"):
                if (part := getattr(shell, name, None)) is not None:
                    self._parts[id(part)] = self._parts[id(safe_read.attributes(part))] = name

    def reference(self, edge: Objects) -> Reference | None:
        """Describe the edge from `edge[0]` to `edge[1]`, if the first is such a place."""
        place, item = edge
        if place is self._variables or place is self._hidden or place is self._outputs:
            return self._in_session(edge)
        if type(place) is FrameType and (names := _names(local_variables(place), edge)):
            is_running = any(frame is place for frame in _running_frames())
            function = safe_read.shorten(place.f_code.co_name)
            return (
                Reference(tuple(f"the local {name} of {function}()" for name in names))
                if is_running
                else None
            )
        if id(place) in self._parts and item is not safe_read.attributes(place):
            return self._in_shell(self._parts[id(place)], edge)
        if (module := self._modules.get(id(place))) and (names := _names(place, edge)):
            shown = tuple(f"{module}.{name}" for name in names)
            if module == "sys" and set(names) <= set(_LAST_ERROR):
                return Reference(shown, self._forget_error())
            if module == "builtins" and names == ["_"]:  # the last result at Python's own prompt
                return Reference(("_",), "import builtins; del builtins._")
            return Reference(shown, "" if is_library(module) else f"import {module}; del {', '.join(shown)}")
        return None

    def _in_session(self, edge: Objects) -> Reference:
        names = _names(self._variables, edge)
        if self._shell is None:
            return Reference(tuple(names), f"del {', '.join(names)}" if names else "")
        numbers = [number for number, value in self._outputs.items() if value is edge[1]]
        shown = (*(f"Out[{number}]" for number in numbers), *names)
        own = [name for name in names if name not in _RECENT and not _NUMBERED.fullmatch(name)]
        if any(name in _names(self._hidden, edge) for name in own):  # such as `Out` and `get_ipython`
            return Reference(shown, _RESET if edge[1] is self._outputs else "")
        # `_` will mean something else by the time that the command is run.
        if steady := own or [name for name in names if name not in _RECENT]:
            is_recent = any(name in _RECENT for name in _names(self._hidden, edge))
            sort: Any = "" if own else "recent output" if is_recent else "output"
            return Reference(shown, f"%xdel {steady[0]}", sort)
        if numbers:
            return Reference(shown, "del " + ", ".join(shown[: len(numbers)]))
        if names and not _names(self._hidden, edge):  # the user's own `_`, which IPython then leaves alone
            return Reference(shown, f"%xdel {names[0]}")
        return self._recent_outputs(shown or ("IPython's hidden copy of _",))

    def _recent_outputs(self, shown: tuple[str, ...]) -> Reference:
        """`%reset -f out` leaves these behind."""
        spaces = "(get_ipython().user_ns, get_ipython().user_ns_hidden, vars(get_ipython().displayhook))"
        return Reference(shown, f"any(space.update(_='', __='', ___='') for space in {spaces})")

    def _in_shell(self, part: str, edge: Objects) -> Reference:
        if part == "last_execution_result":
            return Reference((), sort="passing")
        if part == "displayhook":
            return self._in_session(edge)
        if part == "SyntaxTB":
            return Reference(
                ("IPython's last syntax error",), "get_ipython().SyntaxTB.last_syntax_error = None"
            )
        return Reference(("IPython's last traceback",), self._forget_error())

    def _forget_error(self) -> str:
        holders = [f"sys.{name}" for name in _LAST_ERROR if hasattr(sys, name)]
        holders += ["get_ipython().InteractiveTB.tb"] * (self._shell is not None)
        return f"import sys; {' = '.join(holders)} = None"


def commands_for(references: Iterable[Reference]) -> list[str]:
    """Return each command once, in the order in which to run them."""
    commands = dict.fromkeys(reference.command for reference in references if reference.command)
    deleted = [command.removeprefix("del ") for command in commands if command.startswith("del ")]
    return [f"del {', '.join(deleted)}"] * bool(deleted) + [c for c in commands if not c.startswith("del ")]


def commands_for_outputs(references: Iterable[Reference]) -> list[str]:
    """Return the commands that drop all outputs, if there are many. A reset alone can leave the recent ones."""
    sorts = {reference.command: reference.sort for reference in references}
    if sum(sort == "output" for sort in sorts.values()) <= _FEW_OUTPUTS:
        return []
    return [*(command for command, sort in sorts.items() if sort == "recent output"), _RESET]


def _names(namespace: dict[str, Any], edge: Objects) -> list[str]:
    named = (name for name, value in list(namespace.items()) if value is edge[1])
    return [name for name in named if type(name) is str and name.isidentifier()]


def _running_frames() -> Objects:
    return Objects(frame for top in sys._current_frames().values() for frame in outward(top))
