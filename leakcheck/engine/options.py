"""The options of a check, and the errors for wrong ones."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from leakcheck.reports.model import DEFAULT_FAIL_ON, KINDS, Finding
from leakcheck.sizes import parse_size
from leakcheck.tf.memory import parse_devices

FAIL_ON = (*(kind for kind in KINDS if kind not in ("peak", "live")), "unmeasured")
_FINGERPRINT = re.compile(r"[0-9a-f]{8}")


@dataclass(frozen=True)
class Options:
    """What the user asked of a check."""

    tensors: bool = True
    """Whether survivors are judged."""
    devices: tuple[str, ...] | None = None
    """Where bytes must not grow, or None."""
    peak_limit: int | None = None
    """With a limit, `devices` is where it holds, and growth is not judged."""
    host: bool = False
    """Whether the process's heap is checked, or in a long run whether native causes are named."""
    host_tolerance: int = 10 * 2**10
    """TensorFlow itself keeps up to 5 KiB for each new model that is fitted or traced."""
    repeat: int = 3
    warmup: int = 0
    can_rerun: bool = True
    fail_on: frozenset[str] = DEFAULT_FAIL_ON
    ignore: tuple[str, ...] = ()
    tolerance: int = 0
    fresh_graph: bool = True
    creation_sites: bool = False

    def ignores(self, fingerprint: str, *lines: str) -> bool:
        """Whether `ignore` has this fingerprint, or a glob that matches one of these lines."""
        return fingerprint in self._fingerprints or any(
            _glob_matches(pattern, line) for pattern in self.globs for line in lines
        )

    def ignores_finding(self, finding: Finding) -> bool:
        return self.ignores(finding.fingerprint, finding.holder, finding.chain.line) or any(
            map(self.ignores, finding.aliases)
        )

    @cached_property
    def _fingerprints(self) -> frozenset[str]:
        return frozenset(self.ignore)

    @cached_property
    def globs(self) -> tuple[str, ...]:
        return tuple(pattern for pattern in self.ignore if not _FINGERPRINT.fullmatch(pattern))


def _glob_matches(pattern: str, line: str) -> bool:
    """Only * and ? are special. Brackets are not, since chains are full of them."""
    return fnmatchcase(line, pattern.replace("[", "[[]"))


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Return the end of an error message: the likely spelling, then all of them."""
    names = list(known)
    close = difflib.get_close_matches(wrong.lower(), names, n=1)
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Choose from: {', '.join(names)}."


def _texts(value: object, option: str) -> tuple[str, ...]:
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else (value,)
    for item in items:
        if not isinstance(item, str):
            raise TypeError(f"{option} takes a string or several, not {type(item).__name__}")
    return items


def parse_fail_on(value: object, option: str = "fail_on") -> frozenset[str]:
    kinds = frozenset(word for text in _texts(value, option) for word in text.replace(",", " ").split())
    if kinds == {"none"}:
        return frozenset()
    if "none" in kinds:
        raise ValueError(f"{option} cannot have 'none' beside other kinds")
    for kind in sorted(kinds.difference(FAIL_ON)):
        raise ValueError(f"{option} has no kind {kind!r}. {suggestion(kind, (*FAIL_ON, 'none'))}")
    return kinds


def parse_count(value: object, option: str, unit: str = "runs") -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{option} is a number of {unit}, not {value!r}")
    if value < 0:
        raise ValueError(f"{option} is a number of {unit} and cannot be {value}")
    return value


def _parse_repeat(value: object, option: str) -> int:
    if (count := parse_count(value, option)) == 0:
        raise ValueError(f"{option} must be at least 1, or nothing would be measured")
    return count


def _parse_switch(value: object, option: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{option} is True or False, not {value!r}")
    return value


PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "warmup": parse_count,
    "fail_on": parse_fail_on,
    "ignore": _texts,
    "fresh_graph": _parse_switch,
    "creation_sites": _parse_switch,
    "devices": lambda value, option: None if value is None else parse_devices(value),
    "tolerance": parse_size,
    "host": _parse_switch,
    "repeat": _parse_repeat,
}


def with_options(base: Options, given: Mapping[str, object], owner: str, allowed: Collection[str]) -> Options:
    """Return `base` changed by what a user gave to `owner`, which takes the options `allowed`."""
    for name in given:
        if name not in allowed:
            elsewhere = " assert_no_device_growth has it." if name in ("devices", "tolerance") else ""
            raise TypeError(f"{owner} has no option {name!r}.{elsewhere} {suggestion(name, allowed)}")
    options = replace(base, **{name: PARSERS[name](value, name) for name, value in given.items()})
    return replace(options, host_tolerance=options.tolerance) if "tolerance" in given else options
