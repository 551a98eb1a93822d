"""Shortens the names of native libraries and functions to what stays the same on every machine and build."""

import functools
import re

_NAMES_REMEMBERED = 1 << 14  # as many as the frames that the hooks remember

_LIBRARY_TAGS = re.compile(r"(-[0-9a-f]{8})*(\.(cpython-[^.]*|abi3)|-\d[.\d]*)?\.so(\..*)?$")
_FUNCTION_TAGS = re.compile(
    r"\(anonymous namespace\)::|\[abi:\w+\]|lts_\d+::|__cxx11::|^(non-)?virtual thunk to "
)
_OPERATOR = re.compile(r"\boperator(\(\)|\[\]| new(\[\])?| delete(\[\])?|[-+*/%^&|~!=<>,]+)")
_BRACKETS = re.compile(r"[<>(){}]")


def library_name(file: str) -> str:
    """Return "_speedups" for "_speedups.cpython-311-x86_64-linux-gnu.so", and "libz" for "libz-1a2b3c4d.so.1"."""
    return "python" if file.startswith("libpython") else _LIBRARY_TAGS.sub("", file)


@functools.lru_cache(_NAMES_REMEMBERED)
def function_name(demangled: str) -> str:
    """Return the qualified name alone. A lambda, or a part that the compiler split off, is named by its function."""
    text = _OPERATOR.sub("operator", _FUNCTION_TAGS.sub("", demangled))
    outside, depth, start = "", 0, 0
    for bracket in _BRACKETS.finditer(text):
        if depth == 0:
            outside += text[start : bracket.start()]
            if bracket[0] == "(" and not outside.endswith("decltype "):
                break
        depth += 1 if bracket[0] in "<({" else -1
        start = bracket.end()
    else:
        outside += text[start:] if depth == 0 else ""
    return outside.rstrip().rpartition(" ")[2].partition(".")[0].partition("@")[0]
