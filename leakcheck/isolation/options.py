"""What a test may ask of its process."""

import math
from dataclasses import dataclass, fields, replace
from typing import Literal
from unittest import TestCase

from leakcheck.sizes import parse_size

#: The attribute in which `isolated` leaves its `IsolationOptions` on a function or class.
MARK = "__leakcheck_isolate__"

MAX_LOGICAL_DEVICES = 1024  # more is surely a slip
_MIN_MEMORY_LIMIT = 2**20  # TensorFlow takes its limits in MiB


class IsolationError(RuntimeError):
    """A test's process could not be started, or could not be given what the test asked for."""


@dataclass(frozen=True)
class IsolationOptions:
    """What a test asks of its process. None leaves the choice to an enclosing class or module."""

    memory_limit: int | None = None
    logical_devices: int | None = None
    device_type: Literal["CPU", "GPU"] | None = None
    timeout: float | None = None
    fresh: bool | None = None

    def over(self, outer: "IsolationOptions") -> "IsolationOptions":
        """Return these options, completed from `outer`."""
        return replace(outer, **{name: value for name, value in vars(self).items() if value is not None})

    @property
    def configures_devices(self) -> bool:
        return self.memory_limit is not None or self.logical_devices is not None


def parse_options(*positional: object, **given: object) -> IsolationOptions:
    """Check the arguments of the decorator or the marker."""
    names = [field.name for field in fields(IsolationOptions)]
    if positional:
        raise TypeError(
            f'isolation takes keyword options only, as in memory_limit="64MiB", not {positional[0]!r}'
        )
    for name in given:
        if name not in names:
            raise TypeError(f"isolation has no option {name!r}: the options are {', '.join(names)}")
    limit, count, kind, timeout, fresh = map(given.get, names)
    if limit is not None:
        limit = parse_size(limit, "memory_limit")
        if limit < _MIN_MEMORY_LIMIT:
            raise ValueError(f'memory_limit is {limit} bytes, and the least is "1MiB": is a unit missing?')
    if count is not None:
        if isinstance(count, bool) or not isinstance(count, int):
            raise TypeError(f"logical_devices must be an int, not {count!r}")
        if not 1 <= count <= MAX_LOGICAL_DEVICES:
            raise ValueError(f"logical_devices must be between 1 and {MAX_LOGICAL_DEVICES}, not {count}")
    if kind is not None and str(kind).upper() not in ("CPU", "GPU"):
        raise ValueError(f'device_type must be "CPU" or "GPU", not {kind!r}')
    if timeout is not None:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float):
            raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
        if not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if fresh is not None and not isinstance(fresh, bool):
        raise TypeError(f"fresh must be True or False, not {fresh!r}")
    device_type: Literal["CPU", "GPU"] = "GPU" if str(kind).upper() == "GPU" else "CPU"
    return IsolationOptions(limit, count, None if kind is None else device_type, timeout, fresh)


def options_of(case: TestCase) -> IsolationOptions | None:
    method = getattr(case, case._testMethodName, None)
    inner, outer = getattr(method, MARK, None), getattr(type(case), MARK, None)
    return (
        None
        if inner is None and outer is None
        else (inner or IsolationOptions()).over(outer or IsolationOptions())
    )
