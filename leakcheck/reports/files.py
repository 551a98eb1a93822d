"""Reading and writing the files that leakcheck saves."""

import codecs
import contextlib
import json
import os
import re
import stat
from itertools import accumulate
from typing import NoReturn

from leakcheck.reports.model import printable
from leakcheck.sizes import format_size

MAX_FILE_BYTES = 64 * 2**20
MAX_NESTING = 32
MAX_CONTAINERS = 2_000_000

StrPath = str | os.PathLike[str]

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
# The mark of UTF-32-LE begins with that of UTF-16-LE, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
    """Return the JSON value in a file, or raise `FileFormatError`, also for a file that cannot be opened.

    It may be UTF-8, UTF-16 or UTF-32, with any line ends, within the limits at the top of this module.
    """
    try:
        with open(path, "rb") as stream:
            too_long = os.fstat(stream.fileno()).st_size > MAX_FILE_BYTES
            raw = b"" if too_long else stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FileFormatError(path, f"cannot be read: {error.strerror or error}") from error
    if too_long or len(raw) > MAX_FILE_BYTES:
        raise FileFormatError(path, f"is larger than the limit of {format_size(MAX_FILE_BYTES)}")
    try:
        return _parse(_decode(raw))
    except ValueError as error:
        raise FileFormatError(path, str(error)) from None


def _decode(raw: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if raw.startswith(mark)), None) or json.detect_encoding(
        raw
    )
    try:
        return raw.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        if error.end >= len(raw) and raw.lstrip()[:1] == b"{":
            raise ValueError("is truncated: it ends in the middle of a character") from None
        name = encoding.upper().removesuffix("-SIG")
        raise ValueError(f"is not {name} text (see byte {error.start}): save it as UTF-8") from None


def _parse(text: str) -> object:
    if not text.strip():
        raise ValueError("is empty")
    unclosed = _check_brackets(text)
    try:
        return json.loads(text, object_pairs_hook=_object, parse_int=_integer, parse_constant=_constant)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        if error.msg == "Extra data":
            raise ValueError(f"has more after the end of its JSON, at {where}: keep one to a file") from None
        if unclosed > 0 and "\n" not in text[error.pos :].rstrip():
            raise ValueError(f"is truncated: its JSON stops unfinished at {where}") from None
        raise ValueError(f"is not valid JSON: {error.msg.removesuffix(' at').lower()} at {where}") from None


def _check_brackets(text: str) -> int:
    """Enforce the limits before the parser recurses or allocates. Return how many brackets stay open."""
    structure = _ESCAPE.sub(b"", text.encode("utf-8")).translate(None, _NOT_STRUCTURE)
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    depth = 0
    for start in range(0, len(brackets), 65536):
        steps = map(_DEPTH_STEP.__getitem__, brackets[start : start + 65536])
        depths = list(accumulate(steps, initial=depth))
        depth = depths[-1]
        if max(depths) > MAX_NESTING:
            raise ValueError(f"is nested deeper than the limit of {MAX_NESTING} levels")
        if len(brackets) > 2 * MAX_CONTAINERS:
            raise ValueError(f"has more lists and objects than the limit of {MAX_CONTAINERS:,}")
    return depth


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    result = dict(pairs)
    if len(result) != len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"has the key {key[:40]!r} twice in one object")
            seen.add(key)
    return result


def _integer(digits: str) -> int:
    if len(digits) > 40:
        raise ValueError(f"has a number of {len(digits)} digits")
    return int(digits)


def _constant(name: str) -> NoReturn:
    raise ValueError(f"has the number {name}, which JSON does not allow")
