"""`leakcheck doctor`: plants leaks to show which checks work on this machine, and says how to fix gaps."""

import argparse
import importlib
import importlib.metadata
import os
import platform
import shutil
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import leakcheck
from leakcheck.cli.terminal import Terminal
from leakcheck.heap.collector import UnmeasurableError, scanner
from leakcheck.meters.hooks import HooksUnavailable, Recording
from leakcheck.reports.model import printable
from leakcheck.reports.render.graphviz import INSTALL, GraphvizError, draw
from leakcheck.sizes import format_size
from leakcheck.tf import require_installed
from leakcheck.tf.memory import exact, names, planted_leaks, prepare, runtime, selection
from leakcheck.tf.memory.meter import Meter

OK, GAP, FAILED = "ok", "gap", "FAILED"
_PACKAGES = ("keras", "tf-keras", "numpy", "pytest", "objgraph")


class Line(NamedTuple):
    """One line of the doctor's output."""

    status: str
    topic: str
    text: str


def main(argv: list[str]) -> int:
    """Return 1 if a check does not work here. A gap, such as no GPU, is not a failure."""
    parser = argparse.ArgumentParser(
        prog="leakcheck doctor",
        description="Show what leakcheck can measure here, and plant leaks to confirm that it catches them.",
    )
    parser.add_argument("--require-gpu", action="store_true", help="fail unless a GPU can be measured")
    arguments = parser.parse_args(argv)
    try:
        exact.choice()
    except ValueError as error:
        parser.error(str(error))
    terminal, failed = Terminal(), False
    for status, topic, text in _examine(arguments.require_gpu):
        terminal.show(f"{status:<7}{topic:<12}{printable(text)}")
        failed |= status == FAILED
    return int(failed)


def _examine(require_gpu: bool) -> Iterator[Line]:
    yield Line(OK, "leakcheck", leakcheck.__version__)
    yield Line(OK, "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    yield Line(OK, "packages", ", ".join(map(_version, _PACKAGES)))
    yield _graphviz()
    yield (scanning := _scanner())
    yield (loading := _tensorflow())
    if FAILED in (scanning.status, loading.status):
        return
    yield _attempt("tensors", _catch_a_tensor)
    yield _attempt("host", _catch_host_growth)
    yield from _devices(require_gpu)


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


def _graphviz() -> Line:
    if shutil.which("dot") is None:
        return Line(GAP, "Graphviz", f"not found, so chains are not drawn: {INSTALL}")
    try:
        draw("digraph {}", "svg")
    except GraphvizError as error:
        return Line(GAP, "Graphviz", f"{error}; {INSTALL}")
    return Line(OK, "Graphviz", str(shutil.which("dot")))


def _scanner() -> Line:
    try:
        if scanner() == "watermark":
            return Line(OK, "scanner", "watermark")
    except (UnmeasurableError, ValueError) as error:
        return Line(FAILED, "scanner", str(error))
    asked = os.environ.get("LEAKCHECK_SCANNER") == "census"
    fix = "unset LEAKCHECK_SCANNER" if asked else "use the latest patch release of Python 3.10 to 3.14"
    return Line(
        GAP, "scanner", f"census, which is slower on a large heap. To get the faster watermark scanner, {fix}"
    )


def _tensorflow() -> Line:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the GPU may be shared
    prepare((names.ALL,))
    try:
        require_installed()
        tf = importlib.import_module("tensorflow")
        runtime.start()
    except Exception as error:
        return Line(FAILED, "TensorFlow", f"{type(error).__name__}: {error}")
    build = "with" if tf.test.is_built_with_gpu_support() else "without"
    return Line(OK, "TensorFlow", f"{tf.__version__}, built {build} GPU support")


def _devices(require_gpu: bool) -> Iterator[Line]:
    found, missing = names.match((names.ALL, "GPU"), runtime.device_names())
    for device in [*found, *missing]:
        selected = selection.at_end((device,))
        absent = [selection.no_such_device(device, runtime.device_names(), "")] if device in missing else []
        for reason in absent or selected.gaps:
            yield Line(FAILED if require_gpu and names.kind_of(device) == "GPU" else GAP, device, reason)
        for meter in selected.meters:
            yield from _device(meter, is_required=require_gpu and names.kind_of(device) == "GPU")


def _device(meter: Meter, *, is_required: bool) -> Iterator[Line]:
    device = meter.device
    if meter.reader == "exact":
        yield Line(OK, device, "exact reader")
    else:
        yield Line(GAP, device, f"public reader, which needs more runs to confirm growth: {meter.why_public}")
    growth = _attempt(device, lambda: _catch_growth(device))
    yield growth._replace(status=FAILED) if is_required and growth.status == GAP else growth
    yield _attempt(device, lambda: _catch_a_peak(device))


def _attempt(topic: str, trial: Callable[[], Line]) -> Line:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", leakcheck.NotMeasuredWarning)
            return trial()
    except leakcheck.NotMeasuredWarning as warning:
        return Line(GAP, topic, str(warning))
    except Exception as error:
        return Line(FAILED, topic, f"{type(error).__name__}: {error}")


def _caught(check: Callable[[], object]) -> int | None:
    """Return the bytes for which `check` fails, or None if it passes."""
    try:
        check()
    except leakcheck.LeakError as error:
        return sum(finding.nbytes for finding in error.report.failures)
    return None


def _verdict(topic: str, what: str, leaking: int | None, clean: int | None) -> Line:
    advice = "Do not rely on this check here, and please report this output."
    if leaking is None:
        return Line(FAILED, topic, f"missed {what}. {advice}")
    if clean is not None:
        return Line(
            FAILED, topic, f"caught {what}, but also failed its clean twin, which has no fault. {advice}"
        )
    return Line(OK, topic, f"caught {what} ({format_size(leaking)}) and passed its clean twin")


def _catch_a_tensor() -> Line:
    check = leakcheck.assert_no_new_tensors
    with planted_leaks.PlantedLeaks(names.CPU) as plot:
        return _verdict("tensors", "a kept tensor", _caught(check(plot.keep)), _caught(check(plot.drop)))


def _catch_host_growth() -> Line:
    check = leakcheck.assert_no_host_growth
    with planted_leaks.PlantedLeaks(names.CPU) as plot:
        line = _verdict("host", "a native leak", _caught(check(plot.forget)), _caught(check(plot.drop)))
    try:
        Recording().close()
    except HooksUnavailable as reason:
        return Line(
            GAP if line.status == OK else line.status,
            "host",
            f"{line.text}, but reports cannot name the native code that leaks: {reason}",
        )
    return line


def _catch_growth(device: str) -> Line:
    check = leakcheck.assert_no_device_growth(devices=device)
    with planted_leaks.PlantedLeaks(device) as plot:
        return _verdict(device, "a planted leak", _caught(check(plot.strand)), _caught(check(plot.drop)))


def _catch_a_peak(device: str) -> Line:
    with planted_leaks.PlantedLeaks(device) as plot:
        tight, loose = (
            leakcheck.assert_peak_memory(limit, devices=device)(plot.drop)
            for limit in (planted_leaks.NBYTES // 2, 8 * planted_leaks.NBYTES)
        )
        return _verdict(device, "a peak over its limit", _caught(tight), _caught(loose))
