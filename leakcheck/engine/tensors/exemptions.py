"""What a front end knows of the code around a check: which references are exempt, and which are not."""

import builtins
import dis
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from leakcheck.engine.holders.query import KnownQuery
from leakcheck.engine.tensors import event_loops, patches, runners
from leakcheck.heap import safe_read
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.search import Level, Query
from leakcheck.heap.stacks import local_variables, module_of, outward
from leakcheck.reports.model import Finding
from leakcheck.unpatched import gc


class Exemptions(Own):
    """Cheap to make. The work is in `add_to`, which a check that finds no new tensor never calls.

    A return value needs no entry: the front end's own frame holds it, and such frames are exempt.
    """

    __slots__ = ("accepts", "block", "block_start", "fixtures", "function", "instance", "item")

    def __init__(
        self,
        function: Any = None,
        instance: Any = None,
        item: Any = None,
        block: types.FrameType | None = None,
        fixtures: list[Any] | None = None,
        accepts: Callable[[Finding], bool] | None = None,
    ) -> None:
        self.accepts = accepts
        """Whether the front end will excuse a finding, as a baseline does."""
        self.fixtures = fixtures
        """The definitions of the wider pytest fixtures that are set up, if the front end knows them."""
        self.function = function
        """The decorated function."""
        self.instance = instance
        """The test instance."""
        self.item = item
        """The pytest item, if the check is around all of it."""
        self.block = block
        """The frame around a `with` block."""
        self.block_start = 0 if block is None else block.f_lasti

    def has_failed(self) -> bool:
        """Whether the test failed or skipped in a subtest, which raises nothing."""
        if self.item is not None:
            return False
        item = runners.running_item()
        cases = runners.running_cases()[:1]
        return any(map(runners.has_failed, cases)) or (item is not None and runners.has_failed_subtests(item))

    def add_to(self, query: KnownQuery, *, whole_heap: bool, lists_heap: bool = True) -> None:
        """Unless it `lists_heap`, it misses the patches of `with` statements."""
        item = self.item or runners.running_item()
        if self.item is not None:
            self._add_kept_by_pytest(query, whole_heap)
        instances = [self.instance, *runners.running_cases(), runners.instance_of(item)]
        if self.block is not None and self.block.f_code.co_name.startswith("test"):
            instances.append(safe_read.unwrap_cell(local_variables(self.block).get("self")))
        for instance in (*instances, item):
            _add_exempt(query, instance, "<test>")
        _add_exempt(query, safe_read.loaded("warnings._showwarnmsg_impl"), "<recorded warnings>")
        for name in ("last_value", "last_traceback"):  # a runner keeps the last failure there, for debuggers
            _add_exempt(query, vars(sys).get(name), f"sys.{name}")
        if gc.get_debug() & gc.DEBUG_SAVEALL:
            _add_exempt(query, gc.garbage, "gc.garbage")
        query.barriers.append((runners.record_types(), Level.EXEMPT))
        query.frame_level = _FrameLevels(self.block, self.item is not None or self._is_the_test(item))
        if whole_heap:
            fixtures = runners.active_fixtures(item) if self.fixtures is None else self.fixtures
            self._add_long_lived(query, fixtures)
            self._add_released(
                query, item, [each for each in instances if each is not None], fixtures, lists_heap
            )
        elif monkeypatch := (getattr(item, "funcargs", None) or {}).get("monkeypatch"):
            patches.exempt(query, [monkeypatch])

    def waiting_fixtures(self) -> set[int]:
        """Return the ids of the fixtures' generators. They are no garbage, so no collection runs them."""
        fixtures = runners.active_fixtures(self.item or runners.running_item())
        return {id(body) for definition in fixtures for body in runners.suspended_bodies(definition)}

    def _add_kept_by_pytest(self, query: KnownQuery, whole_heap: bool) -> None:
        for holder, row in runners.kept_for_session(self.item):
            query.add_known(holder, row)
        for holder, row in runners.shared_by_session(self.item) if whole_heap else ():
            query.add_known(holder, row)
        for part in runners.dropped_by_item(self.item):
            _add_exempt(query, part, "<test>")

    def _add_released(
        self, query: Query, item: Any, instances: list[Any], fixtures: list[Any], lists_heap: bool
    ) -> None:
        """Exempt what modules lead to now, but will not once the test is torn down."""
        query.barriers.append((patches.patcher_types(), Level.EXEMPT))
        if runners.is_in_doctest(item):
            query.add_cut(builtins, vars(builtins).get("_"), Level.EXEMPT)
        if self.item is not None:  # it has been torn down
            return
        own = [each for each in fixtures if each.scope == "function" and each.cached_result is not None]
        steps = [self.block, *runners.finalizers_of(item), *(f for each in own for f in each._finalizers)]
        steps += (step for instance in instances for step in runners.teardown_steps(instance))
        steps += (frame for frame in outward(sys._getframe()) if module_of(frame) in patches.MOCK_MODULES)
        entered = (
            patches.in_with_statements(self._long_lived_values(instances, fixtures)) if lists_heap else []
        )
        patches.exempt(query, [*patches.undone_by(steps), *entered])

        values = [each.cached_result[0] for each in own]
        values += (safe_read.attribute(instance, "_asyncioRunner") for instance in instances)
        for part in (*event_loops.last_handles(), *event_loops.closed_after_test(values)):
            _add_exempt(query, part, "<event loop>")

    def _long_lived_values(self, instances: list[Any], fixtures: list[Any]) -> Iterator[Any]:
        """Yield the places where a patch that outlasts the test is kept."""
        yield safe_read.loaded("unittest.case._module_cleanups")
        yield from ((each.cached_result, each._finalizers) for each in fixtures if each.scope != "function")
        namespaces = [
            safe_read.class_members(cls) for each in instances for cls in safe_read.lineage(type(each))
        ]
        namespaces += (vars(sys.modules.get(type(each).__module__, builtins)) for each in instances)
        namespaces.append(self.block.f_globals if self.block else getattr(self.function, "__globals__", {}))
        for namespace in namespaces:
            yield from (value for value in list(namespace.values()) if type(value) is not types.FunctionType)

    def _is_the_test(self, item: Any) -> bool:
        name = getattr(self.function, "__name__", None)
        return item is not None and name is not None and getattr(item, "originalname", None) == name

    def _add_long_lived(self, query: Query, fixtures: list[Any]) -> None:
        """Name what outlives the test but is reached only through the runner or through exempt frames."""
        for name, value in runners.held_by_wide_fixtures(fixtures):
            if gc.is_tracked(value) and not safe_read.is_a(
                value, (types.ModuleType, *runners.record_types())
            ):
                query.add_root(value, Level.HELD, f"<fixture {name}>")
        if type(self.function) is types.FunctionType:
            _add_loose_globals(query, self.function.__globals__)
        if self.block is not None:
            _add_loose_globals(query, self.block.f_globals)
            for name in self._names_stored_in_block(self.block):
                if name in self.block.f_globals:
                    query.add_cut(self.block.f_globals, self.block.f_globals[name], Level.EXEMPT)

    def _names_stored_in_block(self, block: types.FrameType) -> set[str]:
        """At the top of a script or notebook the block's locals are globals."""
        start, end = self.block_start, block.f_lasti
        steps = dis.get_instructions(block.f_code)
        return {step.argval for step in steps if step.opname == "STORE_NAME" and start < step.offset < end}


class _FrameLevels(Own):
    """Tells the search whether each running frame's locals are exempt."""

    def __init__(self, block: types.FrameType | None, all_exempt: bool) -> None:
        self._block = block
        self._all_exempt = all_exempt

    def __call__(self, frame: types.FrameType) -> Level:
        exempt = self._all_exempt or frame is self._block or runners.is_runner_frame(frame)
        return Level.EXEMPT if exempt else Level.HELD


def _add_exempt(query: Query, root: Any, name: str) -> None:
    if (
        root is not None
        and root is not safe_read.MISSING
        and not safe_read.is_a(root, (types.ModuleType, type))
    ):
        query.add_root(root, Level.EXEMPT, name)


def _add_loose_globals(query: Query, namespace: dict[str, Any]) -> None:
    """Code run by `exec`, doctest or a spec loader has globals that no module leads to."""
    name = safe_read.module_name(namespace)
    if safe_read.attributes(sys.modules.get(name)) is not namespace:
        query.add_root(namespace, Level.HELD, name)
