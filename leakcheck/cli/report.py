"""`leakcheck report`: run a target, print the report and save it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from leakcheck.cli.arguments import Arguments, parse_arguments
from leakcheck.cli.outcome import Exit, Outcome, UsageError
from leakcheck.cli.outputs import Outputs
from leakcheck.cli.terminal import Terminal
from leakcheck.engine.options import Options, parse_fail_on
from leakcheck.heap import imports
from leakcheck.reports.baseline import Baseline
from leakcheck.reports.model import Finding, ReportData
from leakcheck.reports.report import Report
from leakcheck.tf import is_imported, records_sites, require_installed, start_sites
from leakcheck.tf.memory import parse_devices, prepare


def main(argv: Sequence[str]) -> Exit:
    arguments = parse_arguments(argv)
    options, baseline = _options(arguments), _baseline(arguments)
    asked = {"--json": arguments.json, "--html": arguments.html, "--graph": arguments.graph}
    outputs = Outputs(asked, arguments.rest if arguments.kind == "reports" else [], arguments.baseline)
    terminal = Terminal(arguments.color)
    outcome = _run(arguments, options, terminal)
    if outcome.is_dry_run:
        return outcome.exit_code
    outcome = outcome._replace(report=_excuse(outcome.report, baseline))
    report = Report.of(outcome.report)
    terminal.show(report.to_text(color=terminal.color))
    return outcome.exit_code if outputs.save(report, terminal) else Exit.USAGE


def _options(arguments: Arguments) -> Options:
    options = Options(ignore=tuple(arguments.ignore or ()), creation_sites=bool(arguments.creation_sites))
    try:
        if arguments.fail_on is not None:
            options = replace(options, fail_on=parse_fail_on(arguments.fail_on or "", "--fail-on"))
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        if arguments.devices is not None or arguments.kind == "function":
            options = replace(options, devices=parse_devices(arguments.devices))
    except ValueError as error:
        raise UsageError(f"--devices: {error}") from None
    return options


def _baseline(arguments: Arguments) -> Baseline:
    if arguments.baseline is None or arguments.kind == "tests":  # the plugin applies it to tests
        return Baseline()
    try:
        return Baseline.load(arguments.baseline)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _excuse(report: ReportData, baseline: Baseline) -> ReportData:
    def is_excused(finding: Finding) -> bool:
        return all(baseline.excuses(finding, test) for test in finding.tests or (report.subject,))

    return report.accepting(is_excused, "baseline")


def _run(arguments: Arguments, options: Options, terminal: Terminal) -> Outcome:
    if arguments.kind == "reports":
        from leakcheck.cli.targets.saved import load_reports

        return load_reports(arguments, options, terminal)
    try:
        require_installed()
    except ImportError as error:
        raise UsageError(str(error)) from None
    if arguments.kind == "tests":
        from leakcheck.cli.targets.tests import run_tests

        return run_tests(arguments)

    from leakcheck.cli.targets.function import run_function
    from leakcheck.cli.targets.script import run_script

    prepare(options.devices)
    if options.creation_sites:
        _record_sites_once_imported()
    return (run_function if arguments.kind == "function" else run_script)(arguments, options, terminal)


def _record_sites_once_imported() -> None:
    """Importing TensorFlow here would come before the settings that the program puts in its environment."""

    def listener(module: str) -> Callable[[], None]:
        return start

    def start() -> None:
        if is_imported() and not records_sites():
            imports.stop_listening(listener)
            start_sites()

    imports.listen(listener)
    start()
