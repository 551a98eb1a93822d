"""Reading and writing the files that leakcheck saves."""

import contextlib
import json
import os
import stat
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from leakcheck.reports.model import printable
from leakcheck.sizes import format_size

MAX_FILE_BYTES = 64 * 2**20
"""Room for some 70,000 findings. Parsing takes several times a file's size in memory."""

StrPath = str | os.PathLike[str]
_T = TypeVar("_T")


class FileFormatError(ValueError):
    """A saved file cannot be used. The message names the file and the cause."""

    def __init__(self, path: StrPath, cause: str) -> None:
        super().__init__(os.fspath(path), cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.cause}")


def write_atomically(path: StrPath, data: str | bytes) -> None:
    """Replace the file at `path` so that a reader sees all of the old content or all of the new.

    Missing folders are made, a link is followed and an existing file keeps its permissions. Text is UTF-8.
    """
    content = data.encode("utf-8", "backslashreplace") if isinstance(data, str) else data
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None and not stat.S_ISREG(mode):
        # Renaming over /dev/stdout or a named pipe would replace it with a plain file.
        with open(path, "wb") as stream:
            stream.write(content)
        return
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    os.makedirs(folder, exist_ok=True)
    scratch = os.path.join(folder, f".leakcheck-{os.urandom(6).hex()}.tmp")
    try:
        with open(scratch, "xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if mode is not None:
            os.chmod(scratch, stat.S_IMODE(mode))
        os.replace(scratch, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        if isinstance(error, OSError) and error.errno is not None:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def read_json(path: StrPath) -> object:
    """Return the JSON value in a file, or raise `FileFormatError`, also for a file that cannot be opened."""
    try:
        with open(path, "rb") as stream:
            too_long = os.fstat(stream.fileno()).st_size > MAX_FILE_BYTES
            raw = b"" if too_long else stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FileFormatError(path, f"cannot be read: {error.strerror or error}") from error
    if too_long or len(raw) > MAX_FILE_BYTES:
        raise FileFormatError(path, f"is larger than the limit of {format_size(MAX_FILE_BYTES)}")
    try:
        return json.loads(raw, object_pairs_hook=_without_repeats)
    except RecursionError:
        cause = "is nested too deeply"
    except MemoryError:
        cause = "does not fit in the memory that is left"
    except UnicodeDecodeError as error:
        cause = f"is not {error.encoding.upper()} text (see byte {error.start}): save it as UTF-8"
        if error.reason in ("unexpected end of data", "truncated data"):
            cause = "is truncated: it ends in the middle of a character"
    except json.JSONDecodeError as error:
        cause = _describe(error)
    except ValueError as error:
        cause = f"is not valid JSON: {error}"
    raise FileFormatError(path, cause)


def load(path: StrPath, build: Callable[[object], _T]) -> _T:
    """Return what `build` makes of a file's JSON. Its `ValueError` continues a sentence about the file."""
    data = read_json(path)
    try:
        return build(data)
    except ValueError as error:
        raise FileFormatError(path, str(error)) from None


def _describe(error: json.JSONDecodeError) -> str:
    text, where = error.doc.rstrip(), f"line {error.lineno}, column {error.colno}"
    if not text:
        return "is empty"
    if error.msg == "Extra data":
        return f"has more after the end of its JSON, at {where}: keep one to a file"
    rest = text[error.pos :]
    if error.pos and "\n" not in rest and not rest.endswith("}"):
        return f"is truncated: its JSON stops unfinished at {where}"
    return f"is not valid JSON: {error.msg.removesuffix(' at').lower()} at {where}"


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A bad merge can leave a key twice, and `json` would silently drop the first one's entries."""
    if len(result := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:40]!r} is twice in one object")
    return result
