"""Turns a child's events into calls of the parent's hooks, and a child's death into reports."""

from contextlib import nullcontext
from typing import Any, get_args

import pytest

from leakcheck.isolation.events import Event, Warned, refuse
from leakcheck.pytest_plugin.isolation import events, records
from leakcheck.pytest_plugin.isolation.events import Phase
from leakcheck.pytest_plugin.isolation.markers import NOTES
from leakcheck.unpatched import time


class _Failure:
    """A failure that travelled as text, such as a doctest's. pytest would put a bare string in its short summary."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text

    def toterminal(self, writer: Any) -> None:
        writer.line(self._text)


class Replay:
    """Makes one isolated test look to the parent's plugins as if it ran in place."""

    def __init__(self, item: pytest.Item, notes: list[str]) -> None:
        self._item = item
        self._notes = notes
        self._phase: Phase = "setup"
        self._began = time.time()
        self._logged: set[str | None] = set()
        self._awaited: set[str | None] = {"setup", "teardown"}
        # Held back, since the process may yet die and the parent has fixtures of its own to tear down.
        self._teardown: pytest.TestReport | None = None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)

    def listen(self, event: Event) -> None:
        item = self._item
        match event:
            case events.PhaseBegan(phase):
                if phase == "setup":  # a plugin may run the test again
                    self._release_teardown()
                    self._logged.clear()
                self._phase, self._began = phase, time.time()
                self._awaited.add(phase)
            case records.Records():
                records.give(item, event)
            case events.Reported(data, is_flattened):
                self._replay_report(data, is_flattened)
            case Warned(warning):
                where = {"when": "runtest", "nodeid": item.nodeid, "location": None}
                item.ihook.pytest_warning_recorded.call_historic(
                    kwargs={"warning_message": warning.unpack(), **where}
                )
            case events.Logged(text):
                plugin = item.config.pluginmanager.get_plugin("logging-plugin")
                if (handler := getattr(plugin, "log_file_handler", None)) is not None:
                    handler.stream.write(text)
                    handler.flush()
            case events.StopAsked(reason):
                item.session.shouldstop = reason
            case events.ExitAsked(reason, returncode):
                pytest.exit(reason, returncode)
            case events.NotFound(reason):
                self._awaited.clear()
                self.fail(reason)
            case events.FileSkipped(longrepr):
                self._awaited.clear()
                self._log(self._report("setup", "skipped", longrepr))
            case _:
                refuse(event)

    def _replay_report(self, data: dict[str, Any], is_flattened: bool) -> None:
        config = self._item.config
        report = config.hook.pytest_report_from_serializable(
            config=config, data={**data, "nodeid": self._item.nodeid}
        )
        if is_flattened:
            report.longrepr = _Failure(report.longrepr)
        if "_subtest.context" not in data:
            self._awaited.discard(report.when)
        elif "kwargs" in data["_subtest.context"]:  # or pytest would quote them a second time
            object.__setattr__(report.context, "kwargs", data["_subtest.context"]["kwargs"])
        self._release_teardown()
        if report.when == "teardown":
            self._teardown = report
        else:
            self._log(report)

    def fail(self, text: str) -> None:
        """Fail the phase that the child had reached."""
        if self._phase != "setup" and "setup" not in self._logged:
            self._log(self._report("setup", "passed"))
        if self._phase == "teardown":
            self._fail_teardown(text)
        else:
            self._log(self._report(self._phase, "failed", text))

    def require_reports(self) -> None:
        """Fail the first phase that had to run, and that the child has not reported on."""
        for phase in get_args(Phase):
            if phase in self._awaited:
                self._phase = phase
                self.fail("The test's process ended without reporting the outcome.")
                return

    def finish(self, nextitem: pytest.Item | None) -> None:
        item = self._item
        self._teardown = self._teardown or self._report("teardown", "passed")
        self._tear_down_parent(None if item.session.shouldfail or item.session.shouldstop else nextitem)
        self._release_teardown()
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _tear_down_parent(self, nextitem: pytest.Item | None) -> None:
        """End the fixtures that an ordinary test left up for this one, or pytest cannot set up the next."""
        item = self._item
        state = item.session._setupstate
        if not state.stack:
            return
        capture = item.config.pluginmanager.get_plugin("capturemanager")
        with capture.item_capture("teardown", item) if capture else nullcontext():
            call = pytest.CallInfo.from_call(
                lambda: state.teardown_exact(nextitem),
                "teardown",
                reraise=(KeyboardInterrupt, pytest.exit.Exception),
            )
        if call.excinfo is not None:
            self._fail_teardown(str(item.repr_failure(call.excinfo)))
        assert self._teardown is not None
        self._teardown.sections += [
            (f"Captured {key} {when}", text) for when, key, text in item._report_sections
        ]

    def _fail_teardown(self, text: str) -> None:
        if self._teardown is None:
            self._teardown = self._report("teardown", "failed", text)
        else:
            earlier = f"{self._teardown.longreprtext}\n\n" if self._teardown.failed else ""
            self._teardown.outcome, self._teardown.longrepr = "failed", earlier + text

    def _release_teardown(self) -> None:
        report, self._teardown = self._teardown, None
        if report is not None:
            self._log(report)

    def _report(self, when: Phase, outcome: Any, longrepr: Any = None) -> pytest.TestReport:
        item, now = self._item, time.time()
        began = self._began if when == self._phase else now
        keywords: Any = dict.fromkeys(item.keywords, 1)
        return pytest.TestReport(
            item.nodeid, item.location, keywords, outcome, longrepr, when,
            duration=now - began, start=began, stop=now, user_properties=item.user_properties,
        )  # fmt: skip

    def _log(self, report: pytest.TestReport) -> None:
        if self._notes:
            setattr(report, NOTES, self._notes.copy())
            self._notes.clear()
        self._logged.add(report.when)
        self._item.ihook.pytest_runtest_logreport(report=report)
