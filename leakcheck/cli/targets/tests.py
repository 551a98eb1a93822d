"""Tests as the target: run them through the pytest plugin."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from leakcheck.cli.arguments import Arguments
from leakcheck.cli.outcome import Outcome, UsageError
from leakcheck.cli.targets import program
from leakcheck.reports.model import ReportData

if TYPE_CHECKING:
    from pytest import Config

    from leakcheck.pytest_plugin.results import SessionResult

# pytest warns when a plugin's package was imported before it started, as this one has been.
_ALREADY_IMPORTED = "ignore:Module already imported so cannot be rewritten:pytest.PytestAssertRewriteWarning"


class _Listener:
    """A plugin that keeps what the session found."""

    result: "SessionResult | None" = None
    is_dry_run = False

    def pytest_unconfigure(self, config: "Config") -> None:
        from leakcheck.pytest_plugin.flags import is_dry_run
        from leakcheck.pytest_plugin.results import SESSION_RESULT

        self.is_dry_run = is_dry_run(config)
        self.result = config.stash.get(SESSION_RESULT, None)


def run_tests(arguments: Arguments) -> Outcome:
    try:
        import pytest
    except ImportError:
        raise UsageError("checking tests needs pytest: run `pip install pytest`") from None
    program.search_first(os.getcwd())
    listener = _Listener()
    status = pytest.main([*_flags(arguments), arguments.target, *arguments.rest], plugins=[listener])
    codes = pytest.ExitCode
    if status == codes.NO_TESTS_COLLECTED:
        raise UsageError(
            f"pytest found no tests in {arguments.target}. To run it as a program, add --as script"
        )
    if listener.is_dry_run and status != codes.USAGE_ERROR:
        return Outcome(ReportData(arguments.target, checked=0), status != codes.OK, is_dry_run=True)
    if listener.result is None or status == codes.USAGE_ERROR:
        raise UsageError("pytest could not run the tests; its message is above")
    report, own_failures = listener.result
    notes = list(report.notes)
    if own_failures:
        notes.append(f"Tests that failed for reasons of their own, and so were not judged: {own_failures}.")
    if status not in (codes.OK, codes.TESTS_FAILED):
        notes.append("pytest stopped before it had run all the tests.")
    is_explained = status == codes.OK or (status == codes.TESTS_FAILED and report.failed and not own_failures)
    subject = report.subject if arguments.target == os.curdir else arguments.target
    return Outcome(replace(report, subject=subject, notes=tuple(notes)), target_failed=not is_explained)


def _flags(arguments: Arguments) -> list[str]:
    flags = ["-p", "leakcheck", "--leakcheck", "--leakcheck-no-summary", "-W", _ALREADY_IMPORTED]
    flags += [f"--leakcheck-ignore={pattern}" for pattern in arguments.ignore or ()]
    if arguments.fail_on is not None:
        flags.append(f"--leakcheck-fail-on={','.join(arguments.fail_on) or 'none'}")
    if arguments.baseline is not None:
        flags.append(f"--leakcheck-baseline={arguments.baseline}")
    if arguments.devices is not None:
        flags.append(f"--leakcheck-devices={arguments.devices}")
    if arguments.creation_sites:
        flags.append("--leakcheck-creation-sites")
    if arguments.color != "auto":
        flags.append(f"--color={'yes' if arguments.color == 'always' else 'no'}")
    return flags
