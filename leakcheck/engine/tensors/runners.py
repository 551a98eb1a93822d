"""What test runners hold. What they let go of after the test is exempt, and what they keep is `library`."""

import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from leakcheck.heap import safe_read
from leakcheck.heap.collector import instances
from leakcheck.heap.holder_table import KnownHolder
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
_TEARDOWNS = ("tearDown", "asyncTearDown", "teardown_method")
_KEEP_NUMBERS = "Store a plain number, such as float(x) of a scalar, or remove the tensor when it has served."
_ITEM = KnownHolder(
    "<pytest item>",
    "library",
    "pytest keeps every test's node, with its recorded properties and its stash, until the session ends.",
    _KEEP_NUMBERS,
)
_CONFIG, _SESSION, _COLLECTOR = (
    KnownHolder(f"<pytest {name}>", "library", f"pytest keeps its {name} until the run ends.", _KEEP_NUMBERS)
    for name in ("config", "session", "collector")
)
RECORD_OF_TESTS = KnownHolder(
    "<pytest's record of the tests>",
    "library",
    "pytest keeps each test's reports, captured output and plain instance until the session ends.",
    "Print and log less, and clear large attributes in teardown_method.",
)


def is_runner_frame(frame: types.FrameType) -> bool:
    return module_of(frame).startswith(_MODULES)


def is_helper_frame(frame: types.FrameType) -> bool:
    """Whether a frame enters context managers on behalf of its caller, as `ExitStack.enter_context` does."""
    return module_of(frame) in ("contextlib", "unittest.case", "absl.testing.absltest")


def record_types() -> tuple[type, ...]:
    return safe_read.loaded_types(*_RECORDS)


def locals_of(module: str, function: str, name: str) -> Iterator[Any]:
    for frame in outward(sys._getframe(1)):
        if frame.f_code.co_name == function and module_of(frame) == module:
            yield safe_read.unwrap_cell(local_variables(frame).get(name))


def running_item() -> Any:
    """Return the pytest item that this thread is running, or None."""
    return next(locals_of("_pytest.runner", "call_and_report", "item"), None)


def running_cases() -> list[Any]:
    """Return the unittest cases that this thread is running, innermost first."""
    return list(locals_of("unittest.case", "run", "self"))


def has_failed(case: Any) -> bool:
    """Whether a running unittest case has failed or skipped, in a subTest perhaps, without raising to us."""
    outcome = safe_read.attribute(case, "_outcome")
    return safe_read.attribute(outcome, "success") is False or (
        safe_read.attribute(outcome, "expectedFailure") not in (None, safe_read.MISSING)
    )


def has_failed_subtests(item: Any) -> bool:
    for module in ("_pytest.subtests", "pytest_subtests.plugin"):
        counts = item.config.stash.get(safe_read.loaded(f"{module}.failed_subtests_key"), {})
        if counts.get(item.nodeid) or counts.get(getattr(item, "id", None)):  # pytest 9.2 goes by the id
            return True
    return False


def instance_of(item: Any) -> Any:
    """Return the instance of the test's class that a pytest item has now, or None."""
    for found in (
        safe_read.attribute(item, "_instance"),
        safe_read.attribute(safe_read.attribute(item, "_obj"), "__self__"),
    ):
        if found is not None and found is not safe_read.MISSING and not safe_read.is_a(found, type):
            return found
    return None


def kept_for_session(item: Any) -> Iterator[tuple[Any, KnownHolder]]:
    """Yield what pytest keeps of a test that it has torn down. It has dropped a unittest case by then."""
    if (instance := instance_of(item)) is not None:
        reason = "pytest keeps the instance of every test in a plain class until the session ends."
        way_out = "Add `def teardown_method(self): vars(self).clear()`, or take the values from a fixture."
        name = f"<instance of {type(instance).__module__}.{type(instance).__qualname__}>"
        yield instance, KnownHolder(name, "library", reason, way_out)
    yield item, _ITEM


def shared_by_session(item: Any) -> Iterator[tuple[Any, KnownHolder]]:
    yield from ((item.config, _CONFIG), (item.session, _SESSION))
    yield from ((node, _COLLECTOR) for node in item.listchain()[1:-1])


def dropped_by_item(item: Any) -> Iterator[Any]:
    """Yield the parts of a pytest item that do not outlast its test."""
    yield safe_read.attribute(item, "funcargs")
    yield item.stash.get(safe_read.loaded("_pytest.logging.caplog_records_key"), None)


def is_in_doctest(item: Any) -> bool:
    return safe_read.is_a(item, safe_read.loaded_types("_pytest.doctest.DoctestItem")) or any(
        module_of(frame) == "doctest" for frame in outward(sys._getframe())
    )


def finalizers_of(item: Any) -> list[Any]:
    """Return pytest's own list of what tears `item` down. It runs from the end."""
    stack = safe_read.attribute(
        safe_read.attribute(safe_read.attribute(item, "session"), "_setupstate"), "stack"
    )
    return stack[item][0] if type(stack) is dict and item in stack else []


def teardown_steps(instance: Any) -> Iterator[Any]:
    """Yield a test instance's clean-ups and teardown methods, each with the attributes that it can use."""
    state = dict(safe_read.attributes(instance) or {})
    cleanups = state.pop("_cleanups", ())
    yield from cleanups
    methods = (
        safe_read.class_members(cls).get(n) for cls in safe_read.lineage(type(instance)) for n in _TEARDOWNS
    )
    functions = (*methods, *(getattr(cleanup[0], "__func__", cleanup[0]) for cleanup in cleanups))
    for function in functions:
        if type(function) is types.FunctionType:
            yield function, [state.get(name) for name in function.__code__.co_names]


def take_postponed_teardown(item: Any) -> Callable[[], None] | None:
    """Under --pdb, pytest puts a case's `tearDown` off until after the debugger. Relieve it of that."""
    teardown = getattr(item, "_explicit_tearDown", None)
    if teardown is not None:
        item._explicit_tearDown = None
    return teardown


def active_fixtures(item: Any) -> list[Any]:
    """Each has left its `finish` method among the finalizers of a node. Failing that, look through the heap."""
    if item is None:
        return []
    definition_type = safe_read.loaded_types("_pytest.fixtures.FixtureDef")
    try:
        finalizers = [
            finalizer for entry in item.session._setupstate.stack.values() for finalizer in entry[0]
        ]
    except (AttributeError, TypeError):
        return instances(definition_type)
    owners = (getattr(f.func, "__self__", None) for f in finalizers if type(f) is functools.partial)
    return [owner for owner in owners if safe_read.is_a(owner, definition_type)]


def held_by_wide_fixtures(definitions: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and what is held of each fixture that outlives the test: its value, and its suspended body."""
    for definition in definitions:
        if definition.cached_result is not None and definition.scope != "function":
            yield definition.argname, definition.cached_result[0]
            yield from ((definition.argname, body) for body in suspended_bodies(definition))


def suspended_bodies(definition: Any) -> Iterator[Any]:
    """Yield the generator of a fixture that waits for its teardown."""
    for finalizer in getattr(definition, "_finalizers", ()):
        arguments = finalizer.args if type(finalizer) is functools.partial else ()
        yield from (argument for argument in arguments if type(argument) is types.GeneratorType)
