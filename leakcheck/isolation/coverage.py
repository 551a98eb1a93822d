"""Carries coverage.py's measurement from a child to the parent, under `coverage run` or pytest-cov."""

import sys
import warnings
from typing import Any

_OPTIONS = (
    "branch",
    "concurrency",
    "context",
    "core",
    "cover_pylib",
    "dynamic_context",
    "include",
    "omit",
    "plugins",
    "relative_files",
    "source",
    "source_dirs",
    "source_pkgs",
    "timid",
)


def _running() -> Any:
    coverage = sys.modules.get("coverage")
    return coverage.Coverage.current() if coverage is not None and hasattr(coverage, "Coverage") else None


def settings() -> dict[str, Any] | None:
    """Return what a child needs to measure as this process does, or None if it is not measuring."""
    if (running := _running()) is None:
        return None
    from coverage.exceptions import CoverageException

    found = {"config_file": running.config.config_file}
    for name in _OPTIONS:
        try:
            found[f"run:{name}"] = running.get_option(f"run:{name}")
        except CoverageException:  # an option that this version lacks
            continue
    return found


def merge(measured: bytes) -> None:
    """Add a child's measurement to this process's."""
    if (running := _running()) is None:
        return
    from coverage import CoverageData

    data = CoverageData(no_disk=True)
    data.loads(measured)
    if data.measured_files():
        # get_data() would wind the measurement up, and warn about every source not imported so far.
        running._data.update(data)
    getattr(data, "close", lambda force: None)(force=True)


class Measurement:
    """Measures a child's coverage, for the parent to add to its own."""

    def __init__(self, settings: dict[str, Any]) -> None:
        from coverage import Coverage

        self._coverage = Coverage(data_file=None, config_file=settings["config_file"] or False)
        for name, value in settings.items():
            if name.startswith("run:"):
                self._coverage.set_option(name, value)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the parent has given the same warnings
            self._coverage.start()

    def switch_context(self, name: str) -> None:
        self._coverage.switch_context(name)

    def finish(self) -> bytes:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # one test need not import every source
            self._coverage.stop()
            return bytes(self._coverage.get_data().dumps())
