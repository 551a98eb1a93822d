"""What the parent tells the other processes, and what they answer."""

import sys
from dataclasses import dataclass, field
from typing import Any

from leakcheck.isolation.options import IsolationOptions
from leakcheck.unpatched import ENVIRONMENT, system


@dataclass(frozen=True)
class Origin:
    """How the parent was started. Every test starts from here, whatever earlier tests have changed since."""

    environ: dict[str, str]
    cwd: str
    path: list[str]
    argv: list[str]

    @classmethod
    def now(cls) -> "Origin":
        return cls(dict(ENVIRONMENT), system.getcwd(), [str(entry) for entry in sys.path], list(sys.argv))


@dataclass(frozen=True)
class Module:
    """A test module. A module process loads it by calling `entry` ("module:function") with `argument` and itself."""

    name: str
    entry: str
    argument: Any = field(compare=False)
    #: Tells modules of the same name apart.
    key: str = ""


@dataclass(frozen=True)
class Job:
    """One test. Only the module's entry understands `test`."""

    test: Any
    options: IsolationOptions
    coverage: dict[str, Any] | None
    #: An earlier test of the module asked for the same devices, and they were proved.
    proved: bool


@dataclass(frozen=True)
class Load:
    """Become a module process. With a `job`, run that in the module process itself and fork nothing."""

    module: Module
    spool: str
    job: Job | None = None
    #: Set if the job's devices must be configured before the import: the variables that the import will set.
    early: dict[str, str] | None = None


@dataclass(frozen=True)
class Loaded:
    """A module process's answer: why it cannot be forked, if so, and the variables to import TensorFlow under."""

    hazard: str | None
    #: What caused the hazard, if the module itself did not.
    culprit: str | None
    settings: dict[str, str]
