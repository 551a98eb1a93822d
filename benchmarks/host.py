"""The check of host memory beside pytest-memray's `limit_leaks`: what each costs, and how often each is wrong.

    pip install --target PEER pytest-memray
    python benchmarks/host.py PEER [CASES]

The peer is kept out of the environment, since its plugin would load in every test. CASES is a folder of files that
define scenario(), perhaps setup(), and EXPECT = "clean" or "host". Each is tried in a process of its own by
`assert_no_host_growth`, `limit_leaks` and TensorFlow's decorator. The peers get the same warm-up and tolerance.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from timing import header, show

CONFTEST = """
import json, time, pytest
SEEN = {}

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    started = time.process_time()
    yield
    SEEN[item.name]["cpu"] = time.process_time() - started
    return True

def pytest_runtest_logreport(report):
    if report.when == "call":
        SEEN[report.head_line] = {"failed": report.failed}

def pytest_sessionfinish():
    with open("seen.json", "w") as file:
        json.dump(SEEN, file)
"""

SMALL = """
import pytest, tensorflow as tf, leakcheck

def body():
    tf.reduce_sum(tf.ones([8, 8]) @ tf.ones([8, 8]))

body()
pytestmark = pytest.mark.parametrize("turn", range(7))

def test_plain(turn): body()

@leakcheck.assert_no_host_growth
def test_ours(turn): body()

@pytest.mark.limit_leaks("10 KB")
def test_memray(turn): body()
"""

CASE = """
import pytest, leakcheck, {name} as case
from tensorflow.python.framework import test_util
getattr(case, "setup", lambda: None)()

@pytest.fixture
def warm():
    case.scenario(), case.scenario()

@leakcheck.assert_no_host_growth
def test_ours(): case.scenario()

def test_tensorflow(warm): test_util.assert_no_new_tensors(lambda self: case.scenario())(None)

@pytest.mark.limit_leaks("10 KB")
def test_memray(warm): case.scenario()
"""


def run(source, paths):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "conftest.py").write_text(CONFTEST)
        Path(folder, "test_it.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-p", "no:randomly", "--tb=no", "--strict-markers"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode > 1:
            sys.exit(done.stdout + done.stderr)
        return json.loads(Path(folder, "seen.json").read_text())


def cost(peer):
    seen = run(SMALL, [peer])
    plain, ours, theirs = (
        statistics.median(test["cpu"] for name, test in seen.items() if name.startswith(f"test_{side}["))
        for side in ("plain", "ours", "memray")
    )
    header("limit_leaks")
    show("a small eager test, repeats included", ours - plain, theirs - plain, 10)


def verdicts(peer, folder):
    wrong, total = Counter(), Counter()
    for path in sorted(Path(folder).glob("*.py")):
        leaks = re.search(r'^EXPECT = "(\w+)"', path.read_text(), re.M)[1] != "clean"
        seen = run(CASE.format(name=path.stem), [peer, folder])
        mistaken = [name.removeprefix("test_") for name, test in seen.items() if test["failed"] != leaks]
        wrong.update((side, leaks) for side in mistaken)
        total[leaks] += 1
        print(
            f"{path.stem:<40}{'leaks' if leaks else 'clean'}  wrong: {', '.join(mistaken) or 'none'}",
            flush=True,
        )
    for side in ("ours", "memray", "tensorflow"):
        print(
            f"{side}: {wrong[side, True]} of {total[True]} leaks missed, "
            f"{wrong[side, False]} of {total[False]} clean cases failed"
        )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    peer, *cases = map(os.path.abspath, sys.argv[1:])
    cost(peer)
    for folder in cases:
        verdicts(peer, folder)
