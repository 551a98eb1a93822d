"""Fixtures that outlive a test. What they make is theirs, and is judged after their own teardown."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pytest

from leakcheck.engine.check.fixture import FixtureCheck
from leakcheck.engine.check.one_run import enclosing_checks
from leakcheck.engine.options import Options
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.reports.model import ReportData

_BUILT_IN = {
    "_unittest_setUpClass": "setUpClass",
    "_xunit_setup_class": "setup_class",
    "_xunit_setup_module": "setup_module",
}


class WideFixtures:
    """The plugin that records what class, module and session fixtures make."""

    def __init__(self, before_teardown: Callable[[], None], *, judges: bool) -> None:
        """Unless it `judges`, it only keeps fixtures from being charged to tests."""
        self._judges = judges
        self._recording: list[FixtureCheck] = []
        self._before_teardown = before_teardown
        self.active: list[pytest.FixtureDef[Any]] = []
        self._ended: list[tuple[FixtureCheck, bool]] = []

    @contextlib.contextmanager
    def setting_up(
        self, definition: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Iterator[None]:
        name = next(
            (name for prefix, name in _BUILT_IN.items() if definition.argname.startswith(prefix)), None
        )
        subject = f"{definition.baseid}::{name or f'fixture {definition.argname}'}".removeprefix(
            ".::"
        ).lstrip(":")
        if hasattr(request, "param"):
            subject += f"[{request.param_index}]"  # type: ignore[attr-defined]
        fixture_check = FixtureCheck(subject) if self._judges else None
        teardown = contextlib.ExitStack()

        def ending() -> None:
            self._before_teardown()
            teardown.enter_context(self._apart(fixture_check))

        def ended() -> None:
            teardown.close()
            self.active.remove(definition)
            if fixture_check is not None:
                self._ended.append((fixture_check, name is not None))

        # Finalizers run last in, first out, so these two enclose the fixture's own.
        self.active.append(definition)
        definition.addfinalizer(ended)
        try:
            with self._apart(fixture_check):
                yield
        finally:
            definition.addfinalizer(ending)

    @contextlib.contextmanager
    def _apart(self, fixture_check: FixtureCheck | None) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for check in enclosing_checks():
                stack.enter_context(check.paused())
            for outer in self._recording:  # it has asked for this one with getfixturevalue
                stack.callback(outer.paused())
            if fixture_check is not None:
                stack.enter_context(fixture_check.recording())
                self._recording.append(fixture_check)
                stack.callback(self._recording.remove, fixture_check)
            yield

    def judge_ended(self, options: Options, item: pytest.Item) -> list[ReportData]:
        """Return a report for each fixture that was torn down since the last call."""
        ended, self._ended = self._ended, []
        reports = []
        for fixture_check, is_built_in in ended:
            report = fixture_check.judge(options, Exemptions(item=item))
            reports.append(_as_built_once(report) if is_built_in else report)
        return reports


def _as_built_once(report: ReportData) -> ReportData:
    """Keeping things on the class or module for good is how setUpClass and its kin are meant to be used."""
    hint = "Delete it in the matching teardown to get the memory back."
    findings = (replace(f, kind="first-use", hint=hint) if f.kind == "leak" else f for f in report.findings)
    return replace(report, findings=tuple(findings))
