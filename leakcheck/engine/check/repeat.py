"""How many times a test runs under a check, and which run is judged."""

import contextlib

from leakcheck.engine.check.one_run import Check, enclosing_checks
from leakcheck.engine.check.probes import probes_for
from leakcheck.engine.check.supervision import supervisor
from leakcheck.engine.errors import LeakError, Place, announce, unmeasured
from leakcheck.engine.options import Options
from leakcheck.engine.tensors.exemptions import Exemptions
from leakcheck.heap.checker_refs import Own
from leakcheck.heap.signals import reraise_from_handler
from leakcheck.reports.model import ReportData

_RUN_AGAIN = (
    "leakcheck: this was run {} of the test, and the earlier ones passed. The check runs a test several times with "
    "the same fixtures and mocks. Make the test repeatable, or put the check in a `with` block, which runs once."
)


class Repeats(Own):
    """Runs a test for as long as a probe wants another run.

    Use: `start`, run the test, then `finish`, until that returns True. If any of them raises, `cancel`.
    """

    def __init__(self, subject: str, options: Options, place: Place, *, encloses: bool = False) -> None:
        self._subject = subject
        self._supervisor = supervisor()
        self._options = self._supervisor.adjust(options) if self._supervisor is not None else options
        self._place = place
        self._encloses = encloses
        self._probes = probes_for(self._options)
        self._done = 0
        self._only_confirms = self._is_running_again = False
        self._pauses: contextlib.ExitStack | None = None

    def start(self) -> None:
        options, is_warm_up = self._options, self._done < self._options.warmup
        warmed = self._done >= options.warmup > 0
        check = self._check = Check(
            self._subject, options, self._probes, warmed=warmed, encloses=self._encloses
        )
        if is_warm_up or self._probes[-1].claims_bytes:
            self._pause_enclosing_checks(bytes_only=not is_warm_up)
        check.open(is_warm_up=is_warm_up)
        check.swap_graph()

    def _pause_enclosing_checks(self, *, bytes_only: bool) -> None:
        """What a warm-up builds, and the bytes that this check judges, are not for the check around the test."""
        if checks := enclosing_checks():
            self._pauses = contextlib.ExitStack()
            for check in checks:
                self._pauses.enter_context(check.paused(bytes_only=bytes_only))

    def _resume_enclosing_checks(self) -> None:
        if self._pauses is not None:
            self._pauses.close()
            self._pauses = None

    def cancel(self) -> None:
        """End the run, if one is under way, with no verdict."""
        try:
            if hasattr(self, "_check"):
                self._check.cancel()
        finally:
            self._close_probes()
            self._resume_enclosing_checks()

    def _close_probes(self) -> None:
        for probe in self._probes:
            probe.close()

    def give_up(self, reason: str) -> None:
        """End without a verdict, and say why."""
        __tracebackhide__ = True
        self.cancel()
        self._announce(unmeasured(self._subject, self._options, reason))

    def excuses(self, error: BaseException, *, returned_nothing: bool) -> bool:
        """Give up, and return True, if `error` only shows that a test which passed quietly cannot be repeated.

        Any other error of a later run gets a note that says so.
        """
        __tracebackhide__ = True
        if not self._is_running_again or isinstance(error, LeakError) or not isinstance(error, Exception):
            return False
        reraise_from_handler(error)
        if not (self._only_confirms and returned_nothing):
            note = _RUN_AGAIN.format(self._done + 1)
            # add_note came with Python 3.11.
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]
            return False
        self.give_up(
            f"its first run left nothing, but the run to confirm that raised {type(error).__name__}; "
            "make the test repeatable, or pass warmup=0"
        )
        return True

    def finish(self, exemptions: Exemptions) -> bool:
        """End a run. Return False if another is needed; otherwise raise or warn as the verdict demands."""
        __tracebackhide__ = True
        self._done += 1
        self._only_confirms = self._is_running_again = False
        try:
            report = self._check.close(exemptions)
        finally:
            self._resume_enclosing_checks()
        options = self._options
        for probe in self._probes if options.can_rerun else ():
            if probe.wants_another_run:
                self._only_confirms = self._done == 1 and all(each.was_quiet for each in self._probes)
                self._is_running_again = True
                if has_failed := exemptions.has_failed():
                    self._close_probes()
                return has_failed
        self._close_probes()
        if report is not None or self._supervisor is not None:
            self._announce(report or ReportData(self._subject, fail_on=options.fail_on))
        return True

    def _announce(self, report: ReportData) -> None:
        __tracebackhide__ = True
        announce(report if self._supervisor is None else self._supervisor.review(report), self._place)
