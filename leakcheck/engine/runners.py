"""What test runners hold. None of it is the test's leak: the runner lets go of it when the test is over."""

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from leakcheck.heap import plain
from leakcheck.heap.collector import instances
from leakcheck.heap.stacks import local_variables, module_of, outward

_MODULES = (
    *("_pytest.", "pluggy.", "pytest_", "xdist.", "unittest.", "absl.testing.", "contextlib", "leakcheck."),
    *("tensorflow.python.framework.test_", "tensorflow.python.distribute.combinations"),
)
_RECORDS = (
    "_pytest.config.Config",
    "_pytest.config.PytestPluginManager",
    "_pytest.fixtures.FixtureDef",
    "_pytest.fixtures.FixtureManager",
    "_pytest.fixtures.FixtureRequest",
    "_pytest.logging.LogCaptureHandler",
    "_pytest.nodes.Node",
    "_pytest.recwarn.WarningsRecorder",
    "_pytest.reports.BaseReport",
    "_pytest.runner.CallInfo",
    "unittest.case._Outcome",
    "unittest.result.TestResult",
    "unittest.suite.BaseTestSuite",
)


def is_runner_frame(frame: types.FrameType) -> bool:
    return module_of(frame).startswith(_MODULES)


def is_helper_frame(frame: types.FrameType) -> bool:
    """Whether a frame enters context managers on behalf of its caller, as `ExitStack.enter_context` does."""
    return module_of(frame) in ("contextlib", "unittest.case", "absl.testing.absltest")


def record_types() -> tuple[type, ...]:
    return plain.loaded_types(*_RECORDS)


def _locals_of(module: str, function: str, name: str) -> Iterator[Any]:
    for frame in outward(sys._getframe(1)):
        if frame.f_code.co_name == function and module_of(frame) == module:
            yield plain.unwrap_cell(local_variables(frame).get(name))


def running_item() -> Any:
    """Return the pytest item that this thread is running, or None."""
    return next(_locals_of("_pytest.runner", "call_and_report", "item"), None)


def running_cases() -> list[Any]:
    """Return the unittest cases that this thread is running, innermost first."""
    return list(_locals_of("unittest.case", "run", "self"))


def has_failed(case: Any) -> bool:
    """Whether a running unittest case has failed or skipped, in a subTest perhaps, without raising to us."""
    outcome = plain.attribute(case, "_outcome")
    return plain.attribute(outcome, "success") is False or (
        plain.attribute(outcome, "expectedFailure") not in (None, plain.MISSING)
    )


def has_failed_subtests(item: Any) -> bool:
    key = plain.loaded("_pytest.subtests.failed_subtests_key")
    return key is not plain.MISSING and item.config.stash.get(key, {}).get(item.nodeid, 0) > 0


def patched_values(item: Any) -> Iterator[Any]:
    """Yield what `mock.patch` decorators and the monkeypatch fixture have put in place until the test ends."""
    for mocks in _locals_of("unittest.mock", "patched", "newargs"):
        yield from (
            mock for mock in mocks or () if plain.is_a(mock, plain.loaded("unittest.mock.NonCallableMock"))
        )
    monkeypatch = (getattr(item, "funcargs", None) or {}).get("monkeypatch")
    for owner, name, _ in getattr(monkeypatch, "_setattr", ()):
        yield plain.attribute(owner, name)
    for mapping, key, _ in getattr(monkeypatch, "_setitem", ()):
        if type(mapping) is dict:
            yield mapping.get(key)


def active_fixtures(item: Any) -> list[Any]:
    """Each has left its `finish` method among the finalizers of a node. Failing that, look through the heap."""
    if item is None:
        return []
    definition_type = plain.loaded_types("_pytest.fixtures.FixtureDef")
    try:
        finalizers = [
            finalizer for entry in item.session._setupstate.stack.values() for finalizer in entry[0]
        ]
    except (AttributeError, TypeError):
        return instances(definition_type)
    owners = (getattr(f.func, "__self__", None) for f in finalizers if type(f) is functools.partial)
    return [owner for owner in owners if plain.is_a(owner, definition_type)]


def held_by_wide_fixtures(definitions: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and what is held of each fixture that outlives the test: its value, and its suspended body."""
    for definition in definitions:
        if definition.cached_result is not None and definition.scope != "function":
            yield definition.argname, definition.cached_result[0]
            for finalizer in getattr(definition, "_finalizers", ()):
                arguments = finalizer.args if type(finalizer) is functools.partial else ()
                yield from ((definition.argname, a) for a in arguments if type(a) is types.GeneratorType)
