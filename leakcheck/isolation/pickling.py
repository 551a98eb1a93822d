"""Exceptions, warnings and loose values in forms that any process can unpickle."""

import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from traceback import walk_tb
from types import TracebackType
from typing import Any

from leakcheck.unpatched import pickle

_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_SAFE_PACKAGES = ("datetime", "decimal", "fractions", "pathlib", "uuid")
_MAX_DEPTH = 100

#: The name under which a module process imports the parent's main script.
MAIN = "__leakcheck_main__"


def plain(value: Any, depth: int = 0) -> Any:
    """Return a copy made of built-in types. The rest becomes text: a tensor must not reach the parent."""
    if type(value) in _SCALARS:
        return value
    if type(value).__module__.partition(".")[0] in _SAFE_PACKAGES:
        with suppress(Exception):  # a real path or date does not pickle while a fake has its class's name
            pickle.dumps(value)
            return value
    if depth < _MAX_DEPTH:
        if isinstance(value, dict):
            return {plain(key, depth + 1): plain(each, depth + 1) for key, each in value.items()}
        for kind in (list, tuple, set, frozenset):
            if isinstance(value, kind):
                return kind(plain(each, depth + 1) for each in value)
    return float(value) if isinstance(value, float) else _text(value)


def _text(value: object) -> str:
    try:
        return str.__str__(str(value))
    except Exception:
        return f"<unprintable {type(value).__name__}>"


@dataclass(frozen=True)
class PackedError:
    """An exception or a warning, with its traceback and what caused it."""

    pickled: bytes | None
    #: Module and qualified name, along the method resolution order.
    classes: list[tuple[str, str]]
    text: str
    notes: list[str]
    #: File, line, function, and whether unittest hides the frame.
    frames: list[tuple[str, int, str, bool]]
    cause: "PackedError | None"
    context: "PackedError | None"
    members: "list[PackedError]"

    @classmethod
    def of(
        cls, error: BaseException, trace: TracebackType | None = None, seen: tuple[int, ...] = ()
    ) -> "PackedError":
        seen = (*seen, id(error))

        def linked(other: BaseException | None) -> "PackedError | None":
            return None if other is None or id(other) in seen or len(seen) > 30 else cls.of(other, None, seen)

        pickled = None
        with suppress(Exception):
            pickled = pickle.dumps(error)
        is_group = any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__)
        return cls(
            pickled,
            [(base.__module__, base.__qualname__) for base in type(error).__mro__],
            _text(error),
            [_text(note) for note in getattr(error, "__notes__", ())],
            [
                (frame.f_code.co_filename, line or 0, frame.f_code.co_name, "__unittest" in frame.f_globals)
                for frame, line in walk_tb(trace or error.__traceback__)
                if frame.f_globals.get("__name__") != "leakcheck.isolation.decorator"
            ],
            linked(error.__cause__),
            None if error.__suppress_context__ else linked(error.__context__),
            [*filter(None, map(linked, error.exceptions))] if is_group else [],  # type: ignore[attr-defined]
        )

    def unpack(self) -> BaseException:
        """Return the exception itself if it survives pickling, or one that prints and is caught alike."""
        members = [member.unpack() for member in self.members]
        error = (None if members else self._unpickled()) or self._stand_in(members)
        if self.notes:
            vars(error)["__notes__"] = self.notes
        if self.context is not None:
            error.__context__ = self.context.unpack()
        if self.cause is not None:
            error.__cause__ = self.cause.unpack()
        trace = None
        for filename, line, function, hidden in reversed(self.frames):
            code = compile("frame()", "<isolated>", "eval").replace(co_filename=filename, co_name=function)
            names = {"frame": sys._getframe, **({"__unittest": True} if hidden else {})}
            trace = TracebackType(trace, eval(code, names), -1, line)
        return error.with_traceback(trace)

    def _unpickled(self) -> BaseException | None:
        with suppress(Exception):
            error = pickle.loads(self.pickled or b"")
            if isinstance(error, BaseException) and str(error) == self.text:
                return error
        return None

    def _stand_in(self, members: list[BaseException]) -> BaseException:
        module, name = self.classes[0]
        text = self.text
        namespace = {"__module__": module, "__qualname__": name, "__str__": lambda _: text}
        for home, qualname in self.classes:
            with suppress(Exception):
                base: Any = sys.modules[home]
                for part in qualname.split("."):
                    base = getattr(base, part)
                kind: Any = type(name.rpartition(".")[2], (base,), namespace)
                error: BaseException = kind.__new__(kind, text, *filter(None, [members]))
                return error
        return Exception(text)


@dataclass(frozen=True)
class PackedWarning:
    """A warning and where it was issued, in a form that pickles."""

    warning: PackedError
    filename: str
    lineno: int

    @classmethod
    def of(
        cls, message: Warning | str, category: type[Warning], filename: str, lineno: int
    ) -> "PackedWarning":
        warning = message if isinstance(message, Warning) else category(message)
        return cls(PackedError.of(warning), filename, lineno)

    def unpack(self) -> warnings.WarningMessage:
        warning = self.warning.unpack()
        if not isinstance(warning, Warning):
            warning = Warning(str(warning))
        return warnings.WarningMessage(warning, type(warning), self.filename, self.lineno)
