"""500 isolated TensorFlow tests, a tenth of which crash. Each outcome must be right, and nothing left.

    python benchmarks/isolation_soak.py [--tests N] [-- PYTEST_ARGS]

Fails if an outcome is wrong, the run hangs, or a process, descriptor or file remains. Linux only.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import leftovers

MODULES = 5

#: What a planted test does, and what its failure has to say.
CRASHES = {
    "ctypes.string_at(0)": "SIGSEGV",
    "os.abort()": "SIGABRT",
    "os._exit(0)": "exited with status 0",
    "os._exit(3)": "exited with status 3",
    "os.kill(os.getpid(), signal.SIGKILL)": "SIGKILL",
    "os.kill(os.getpid(), signal.SIGTERM)": "SIGTERM",
    "subprocess.Popen(['sleep', '600']); os.abort()": "SIGABRT",
    "os.closerange(3, 1024); os._exit(4)": "exited with status 4",
    "ctypes.PyDLL(None).sleep(600)": "timed out",  # in native code, and holding the GIL
    "os.kill(os.getppid(), signal.SIGKILL); time.sleep(600)": "the process that forked it died",
}

HEADER = """\
import ctypes, os, resource, signal, subprocess, time
import pytest
import tensorflow as tf
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
RAN = []
"""

TEST = """
@pytest.mark.leakcheck_isolate(timeout={timeout})
def test_{index}():
    RAN.append(1)
    assert len(RAN) == 1
    x = tf.ones([4, 4])
    assert float(tf.reduce_sum(x @ x)) == 64
    print("this is", {index}, "and has", len(os.listdir("/proc/self/fd")), "descriptors")
    {action}
"""

CONFTEST = """
import json, os
seen = {"reports": [], "descriptors": []}
def count():
    seen["descriptors"].append(len(os.listdir("/proc/self/fd")))
def pytest_sessionstart():
    count()
def pytest_runtest_logreport(report):
    texts = report.longreprtext, report.capstdout
    seen["reports"].append([report.nodeid, report.when, report.outcome, *texts])
    count()
def pytest_unconfigure(config):
    count()
    if not getattr(config, "leakcheck_child", False) and not hasattr(config, "workerinput"):
        with open("seen.json", "w") as file:
            json.dump(seen, file)
"""


def plant(folder, count):
    """Write the tests, and return what each must fail with, or None."""
    chosen = random.Random(0).sample(range(count), count // 10)
    actions = {index: list(CRASHES)[place % len(CRASHES)] for place, index in enumerate(chosen)}
    for module in range(MODULES):
        tests = [
            TEST.format(
                index=index,
                action=actions.get(index, "pass"),
                timeout=3 if CRASHES.get(actions.get(index)) == "timed out" else 120,
            )
            for index in range(module, count, MODULES)
        ]
        (folder / f"test_soak_{module}.py").write_text(HEADER + "".join(tests))
    (folder / "conftest.py").write_text(CONFTEST)
    return [CRASHES.get(actions.get(index)) for index in range(count)]


def is_right(index, cause, reports):
    if [(when, outcome) for when, outcome, _, _ in reports] != [
        ("setup", "passed"),
        ("call", "failed" if cause else "passed"),
        ("teardown", "passed"),
    ]:
        return False
    _, _, text, output = reports[1]
    shown = text if cause else output
    return (cause or "") in text and shown.count("this is ") == 1 and f"this is {index} " in shown


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tests", type=int, default=500)
    parser.add_argument("pytest_args", nargs="*")
    options = parser.parse_args()
    tag = uuid.uuid4().hex
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (scratch := folder / "tmp").mkdir()
        causes = plant(folder, options.tests)
        began = time.perf_counter()
        run = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", "--tb=no", *options.pytest_args],
            cwd=folder,
            env={**os.environ, leftovers.TAG: tag, "TMPDIR": str(scratch)},
            capture_output=True,
            text=True,
            timeout=120 + 3 * options.tests,
        )
        seconds = time.perf_counter() - began
        processes = leftovers.processes(tag)
        files = list(scratch.glob("leakcheck-*"))
        if not (folder / "seen.json").exists():
            sys.exit(run.stdout + run.stderr)
        seen = json.loads((folder / "seen.json").read_text())

    reports = {}
    for nodeid, *rest in seen["reports"]:
        reports.setdefault(int(nodeid.rpartition("_")[2]), []).append(rest)
    wrong = [
        index for index, cause in enumerate(causes) if not is_right(index, cause, reports.get(index, []))
    ]
    outputs = [each[1][3] for each in reports.values() if len(each) == 3 and each[1][1] == "passed"]
    in_children = {int(output.split()[-2]) for output in outputs}
    first, *during, last = seen["descriptors"]
    print(run.stdout.splitlines()[-1])
    print(f"{len(causes)} tests, {sum(map(bool, causes))} planted crashes, {seconds:.0f} s")
    print(f"wrong outcomes     {len(wrong)} {wrong or ''}")
    print(f"processes left     {len(processes)} {processes or ''}")
    print(f"folders left       {len(files)}")
    print(f"descriptors        {first} before, at most {max(during)} during, {last} after")
    print(f"  in a child       {min(in_children)} to {max(in_children)}")
    for index in wrong[:3]:
        print(index, causes[index], reports.get(index))
    sys.exit(bool(wrong or processes or files or last > first or max(in_children) > min(in_children) + 2))


if __name__ == "__main__":
    main()
