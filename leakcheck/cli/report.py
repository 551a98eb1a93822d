"""`leakcheck report`: run a target, print the report and save it."""

from collections.abc import Sequence
from dataclasses import replace

from leakcheck.cli.arguments import Arguments, parse_arguments
from leakcheck.cli.outcome import Exit, UsageError
from leakcheck.cli.outputs import Outputs
from leakcheck.cli.publisher import Publisher
from leakcheck.cli.terminal import Terminal
from leakcheck.engine.options import Options, parse_fail_on
from leakcheck.reports.baseline import Baseline
from leakcheck.tf import require_installed
from leakcheck.tf.memory import parse_devices, prepare


def main(argv: Sequence[str]) -> Exit:
    arguments = parse_arguments(argv)
    options, baseline = _options(arguments), _baseline(arguments)
    asked = {"--json": arguments.json, "--html": arguments.html, "--graph": arguments.graph}
    outputs = Outputs(asked, arguments.rest if arguments.kind == "reports" else [], arguments.baseline)
    terminal = Terminal(arguments.color)
    publisher = Publisher(argv, outputs, baseline, terminal)
    if arguments.kind == "reports":
        from leakcheck.cli.targets.saved import load_reports

        return publisher.finish(load_reports(arguments, options, terminal))
    try:
        require_installed()
    except ImportError as error:
        raise UsageError(str(error)) from None
    if arguments.kind == "tests":
        from leakcheck.cli.targets.tests import run_tests

        outcome = run_tests(arguments)
        return outcome.exit_code if outcome.is_dry_run else publisher.finish(outcome)
    return _run_program(arguments, options, publisher)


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


def _run_program(arguments: Arguments, options: Options, publisher: Publisher) -> Exit:
    from leakcheck.cli.running import signals
    from leakcheck.cli.running.run import Run
    from leakcheck.cli.targets.function import run_function
    from leakcheck.cli.targets.script import run_script

    prepare(options.devices)
    run = Run(arguments, options, publisher)
    try:
        run.start()
        return (run_function if arguments.kind == "function" else run_script)(
            arguments, run, publisher.terminal
        )
    finally:
        if not run.is_in_a_fork:
            signals.spare_main_thread()
            run.close()
