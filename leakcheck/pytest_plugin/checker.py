"""Runs a check around each test, from the set-up of its fixtures through their teardown."""

import contextlib
import warnings
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from leakcheck.engine import errors
from leakcheck.engine.check.one_run import Check
from leakcheck.engine.check.probes import probes_for
from leakcheck.engine.check.repeat import Repeats
from leakcheck.engine.check.supervision import supervised_by
from leakcheck.engine.options import PARSERS, Options, with_options
from leakcheck.engine.tensors import runners
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.mixin import is_exempt
from leakcheck.pytest_plugin import message
from leakcheck.pytest_plugin.held_reports import HeldReport
from leakcheck.pytest_plugin.settings import Settings, settings_of
from leakcheck.pytest_plugin.wide_fixtures import WideFixtures
from leakcheck.reports.baseline import CYCLES, HOST
from leakcheck.reports.model import ReportData
from leakcheck.tf import memory

if TYPE_CHECKING:
    from leakcheck.engine.host.suite.heap import SuiteProbe

_EARLIER_LEAK = pytest.StashKey[ReportData]()


def _options_for(item: pytest.Item, settings: Settings) -> Options | None:
    """Return the options of the check around a test, or None if there is to be none. The closest marker wins."""
    markers = [marker for marker in item.iter_markers() if marker.name in ("leakcheck", "no_leakcheck")]
    if markers[0].name == "no_leakcheck" if markers else not settings.checks_all:
        return None
    if is_exempt(getattr(item, "function", None)) or (not markers and is_exempt(getattr(item, "cls", None))):
        return None
    options = settings.options
    for marker in reversed([marker for marker in markers if marker.name == "leakcheck"]):
        if marker.args:
            raise TypeError("@pytest.mark.leakcheck takes its options by keyword")
        ignored = options.ignore
        options = with_options(options, marker.kwargs, "@pytest.mark.leakcheck", PARSERS)
        options = replace(options, ignore=tuple(dict.fromkeys(ignored + options.ignore)))
    return options


class _Test:
    """One attempt at one test. It supervises the decorators and mixins that run inside."""

    def __init__(self, item: pytest.Item, settings: Settings) -> None:
        self.item = item
        self.check: Check | None = None
        self.passed = True
        self.called = self.is_tearing_down = self.failed_a_check = False
        self.verdict: ReportData | None = None
        self.inner: list[ReportData] = []
        self._settings = settings
        self.options = _options_for(item, settings)
        self.host_probe: SuiteProbe | None = None
        self.looked_at: set[str] = set()
        """What its checks could have found besides tensors and device bytes, for the baseline."""
        if self.options is not None:
            self._note_scope(self.options)

    def _note_scope(self, options: Options) -> None:
        self.looked_at.update([HOST] * options.host, [CYCLES] * ("cycle" in options.fail_on))

    def adjust(self, options: Options) -> Options:
        self._note_scope(options)
        ours = self.options or self._settings.options
        sites = options.creation_sites or ours.creation_sites
        return replace(options, ignore=options.ignore + ours.ignore, creation_sites=sites)

    def review(self, report: ReportData) -> ReportData:
        self.inner.append(report := self.excuse(report))
        return report

    def excuse(self, report: ReportData, subject: str | None = None) -> ReportData:
        """Apply the baseline. While it is being written, all that it is about to hold is excused."""
        settings = self._settings
        recorded = report.fail_on | message.ALWAYS_RECORDED if settings.updates_baseline else frozenset()
        test = subject or self.item.nodeid
        report = report.accepting(
            lambda f: f.kind != "peak" and (f.kind in recorded or settings.baseline.excuses(f, test)),
            "baseline",
        )
        noted = (
            replace(f, notes=(*f.notes, message.BY_BASELINE)) if f.excused_by == "baseline" else f
            for f in report.excused
        )
        return replace(report, excused=tuple(noted))


class Checker:
    """The plugin that opens and judges the check of each test, in the process that runs the test."""

    def __init__(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        self._settings = settings_of(config)
        self._fixtures = WideFixtures(self._close_check, judges=self._settings.checks_all)
        self._held = HeldReport()
        self._accountant: Any = config.pluginmanager.get_plugin("leakcheck-accountant")
        self._worker = getattr(config, "workerinput", {}).get("workerid", "")
        self._is_isolated = hasattr(config, "leakcheck_child")
        self._test: _Test | None = None
        self._supervision = contextlib.ExitStack()
        for item in items:
            try:
                options = item.get_closest_marker("leakcheck") and _options_for(item, self._settings)
            except (TypeError, ValueError):
                continue  # that test's set-up raises it again, as its own error
            if options and options.devices:
                memory.prepare(options.devices)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            with self._held.intercepting(item.session):
                return (yield)
        finally:
            self._abandon()

    def _abandon(self) -> None:
        test, self._test = self._test, None
        self._supervision.close()
        if test is not None and test.check is not None:
            test.check.cancel()

    def _keep_warnings_from_failing(self) -> None:
        """A run that only reports fails no test, even with -W error. pytest resets the filters after each test."""
        if self._settings.updates_baseline or not self._settings.options.fail_on:
            for ours in (errors.LibraryLeakWarning, errors.NotMeasuredWarning):
                if any(entry[0] == "error" and issubclass(ours, entry[2]) for entry in warnings.filters):
                    warnings.simplefilter("default", ours)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._abandon()
        self._keep_warnings_from_failing()
        wrong: Exception | None = None
        try:
            test = self._test = _Test(item, self._settings)
            self._supervision.enter_context(supervised_by(test))
            if test.options is not None:
                test.check = self._check_for(test, replace(test.options, host=False))
                test.check.open()
        except (ImportError, TypeError, ValueError) as error:
            wrong = error
        yield  # pytest's teardown expects that its set-up has run
        if wrong is not None:
            reraise_from_handler(wrong)
            pytest.fail(str(wrong), pytrace=False)

    def _check_for(self, test: _Test, options: Options) -> Check:
        probes = probes_for(options)
        if self._accountant is not None and self._accountant.heap is not None:
            from leakcheck.engine.host.suite.heap import SuiteProbe

            test.host_probe = SuiteProbe(options, self._accountant.heap)
            test.looked_at.add(HOST)
            probes.append(test.host_probe)
        return Check(test.item.name, options, probes, encloses=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        with self._fixtures.setting_up(fixturedef, request):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if (test := self._test) is None or (check := test.check) is None:
            return (yield)
        if test.options is not None and test.options.host:
            return (yield from _repeated_for_host(test, check))
        warmup = check.options.warmup
        for run in range(warmup + 1):
            check.warmed = run > 0
            with check.paused() if run < warmup else contextlib.nullcontext():
                try:
                    check.swap_graph()
                    if run:
                        item.runtest()
                    else:  # pytest's own call comes first, so that a test that fails need not run again
                        yield
                finally:
                    check.restore_graph()
            if not test.passed or getattr(item, "_excinfo", None):  # subtests and unittest cases do not raise
                break

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        if self._test is not None:
            self._test.is_tearing_down = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (test := self._test) is None or test.item is not item:
            return report
        test.passed &= report.passed
        if call.excinfo is not None and call.excinfo.errisinstance(errors.LeakError):
            test.failed_a_check = True
        if report.when == "call":
            test.called = True
            self._held.report = report if test.passed and test.check else None
        elif report.when == "teardown":
            try:
                self._conclude(test, report)
            except (KeyboardInterrupt, pytest.exit.Exception):
                raise
            except BaseException:
                # It is a signal handler's, such as a timeout. From this hook it would end the session.
                _fail(item, report, pytest.ExceptionInfo.from_current())
                report.leakcheck = message.pack(item.nodeid, [], [], judged=False, failed_a_check=False)  # type: ignore[attr-defined]
            finally:
                self._abandon()
                self._held.release()
        return report

    def _close_check(self) -> None:
        """Judge the test once its own teardown is over.

        That must come before any wider fixture's, or what a test adds to one would pass when it happens to be last.
        """
        if (test := self._test) is None or (check := test.check) is None or not test.is_tearing_down:
            return
        test.check = None
        if test.passed and test.called:
            vars(test.item).get("funcargs", {}).clear()  # pytest is about to; now they can be collected
            if test.host_probe is not None:
                test.host_probe.look()
            accepts = partial(self._settings.baseline.excuses, subject=test.item.nodeid)
            test.verdict = check.close(
                Exemptions(item=test.item, fixtures=self._fixtures.active, accepts=accepts)
            )
        else:
            check.cancel()

    def _conclude(self, test: _Test, teardown: pytest.TestReport) -> None:
        self._close_check()
        self._keep_warnings_from_failing()
        item, is_judged = test.item, test.passed and test.called
        own = test.verdict if is_judged else None
        if is_judged and _EARLIER_LEAK in item.stash:  # a rerun finds built what the first run leaked
            own = item.stash[_EARLIER_LEAK]
        if own is not None and _fail_or_warn(item, own := test.excuse(own), self._held.report or teardown):
            item.stash[_EARLIER_LEAK] = own
            test.failed_a_check = True

        fixtures = [
            test.excuse(r, r.subject) for r in self._fixtures.judge_ended(self._settings.options, item)
        ]
        for report in fixtures:
            if teardown.passed and _fail_or_warn(item, report, teardown):
                test.failed_a_check = True
        # A LeakError that the test caught was expected.
        reports = [report for report in test.inner if not (report.failed and test.passed)]
        reports += [own] if own else []
        had_a_check = test.options is not None or bool(test.inner)
        was_checked = (is_judged and had_a_check) or any(report.failed for report in reports)
        if test.options is not None or reports or fixtures:
            teardown.leakcheck = message.pack(  # type: ignore[attr-defined]
                item.nodeid,
                reports,
                fixtures,
                judged=was_checked,
                failed_a_check=test.failed_a_check,
                process=item.nodeid if self._is_isolated else self._worker,
            )
        if test.looked_at and self._settings.baseline_file is not None:
            teardown.leakcheck_looked_at = sorted(test.looked_at)  # type: ignore[attr-defined]


def _repeated_for_host(test: _Test, check: Check) -> Generator[None, None, None]:
    """Call the test as `assert_no_host_growth` does, inside the check of its tensors."""
    __tracebackhide__ = True
    assert test.options is not None
    item, (path, line, _) = test.item, test.item.reportinfo()
    options = replace(
        test.options, tensors=False, devices=None, can_rerun=True, warmup=test.options.warmup or 1
    )
    repeats, check.warmed = Repeats(item.name, options, (str(path), (line or 0) + 1)), True
    try:
        repeats.start()
        yield
        while test.passed and not getattr(item, "_excinfo", None):
            if repeats.finish(Exemptions(getattr(item, "function", None))):
                break
            repeats.start()
            item.runtest()
    finally:
        repeats.cancel()


def _fail_or_warn(item: pytest.Item, verdict: ReportData, report: pytest.TestReport) -> bool:
    """Announce a verdict through a test's report, and return whether it failed."""
    path, line, _ = item.reportinfo()
    if verdict.findings and not verdict.failed:  # what pytest itself keeps is for the summary alone
        kept = {row.path for _, row in (*runners.kept_for_session(item), *runners.shared_by_session(item))}
        verdict = replace(verdict, findings=tuple(f for f in verdict.findings if f.holder not in kept))
    try:
        errors.announce(verdict, (str(path), (line or 0) + 1))
    except (errors.LeakError, Warning):  # a warning is raised under -W error
        _fail(item, report, pytest.ExceptionInfo.from_current())
        return True
    return False


def _fail(item: pytest.Item, report: pytest.TestReport, error: pytest.ExceptionInfo[BaseException]) -> None:
    report.outcome = "skipped" if hasattr(report, "wasxfail") else "failed"
    report.longrepr = pytest.Item.repr_failure(item, error, style="value")
