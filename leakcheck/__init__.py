"""Find TensorFlow memory leaks in tests, and see who holds the memory."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from leakcheck.decorators import (
        assert_no_device_growth,
        assert_no_gpu_growth,
        assert_no_host_growth,
        assert_no_new_tensors,
        assert_peak_memory,
    )
    from leakcheck.engine.bytes.peak import measure_memory
    from leakcheck.engine.errors import LeakError, LibraryLeakWarning, NotMeasuredWarning
    from leakcheck.engine.queries import census, why_alive
    from leakcheck.heap.holder_table import register_holder
    from leakcheck.isolation import isolated
    from leakcheck.mixin import LeakCheckMixin, no_leakcheck
    from leakcheck.monitor import Monitor
    from leakcheck.reports.model import Finding
    from leakcheck.reports.report import Report

__version__ = "0.1.0"

__all__ = [
    "Finding",
    "LeakCheckMixin",
    "LeakError",
    "LibraryLeakWarning",
    "Monitor",
    "NotMeasuredWarning",
    "Report",
    "assert_no_device_growth",
    "assert_no_gpu_growth",
    "assert_no_host_growth",
    "assert_no_new_tensors",
    "assert_peak_memory",
    "census",
    "isolated",
    "measure_memory",
    "no_leakcheck",
    "register_holder",
    "why_alive",
]

# pytest imports this package in every run of every project that has it installed, so names load on first use.
_HOMES = {
    "Finding": "reports.model",
    "LeakCheckMixin": "mixin",
    "LeakError": "engine.errors",
    "LibraryLeakWarning": "engine.errors",
    "Monitor": "monitor",
    "NotMeasuredWarning": "engine.errors",
    "Report": "reports.report",
    "assert_no_device_growth": "decorators",
    "assert_no_gpu_growth": "decorators",
    "assert_no_host_growth": "decorators",
    "assert_no_new_tensors": "decorators",
    "assert_peak_memory": "decorators",
    "census": "engine.queries",
    "isolated": "isolation",
    "measure_memory": "engine.bytes.peak",
    "no_leakcheck": "mixin",
    "register_holder": "heap.holder_table",
    "why_alive": "engine.queries",
}

if not TYPE_CHECKING:  # a type checker must still reject a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'leakcheck' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"leakcheck.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
