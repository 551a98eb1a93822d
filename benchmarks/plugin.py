"""The plugin over 10,000 passing tests: its memory, beside the same session without it, and its time per test."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = """
import gc, json, sys, time
import pytest, tensorflow as tf

MARKS = {}

@pytest.mark.parametrize("index", range(10_001))
def test_small(index):
    ring = [tf.ones([4]) + 1]
    if index % 3 == 0:
        ring.append(ring)
    if index in (1000, 10_000):
        spent = time.process_time()
        gc.collect()
        MARKS[index] = (sys.getallocatedblocks(), len(gc.get_objects()), spent, time.process_time())
        json.dump(list(MARKS.values()), open("marks.json", "w"))
"""

# The account is too cheap to show in the difference of two runs, so it is timed from inside.
CONFTEST = """
import array, json, statistics, time
from leakcheck.engine.host.suite.levels import SuiteLevels

SPENT, after = array.array("d", [0] * 10_001), SuiteLevels.after

def timed(self, test):
    started = time.thread_time()
    after(self, test)
    SPENT[self._count - 1] = time.thread_time() - started

def pytest_configure():
    SuiteLevels.after = timed

def pytest_unconfigure():
    json.dump(statistics.mean(SPENT), open("account.json", "w"))
"""


def per_test(folder, *flags):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", "-p", "no:cacheprovider", *flags]
    subprocess.run(
        command, cwd=folder, check=True, capture_output=True, env={**os.environ, "PYTHONHASHSEED": "0"}
    )
    first, last = json.loads(Path(folder, "marks.json").read_text())
    return (last[0] - first[0]) / 9000, (last[1] - first[1]) / 9000, (last[2] - first[3]) / 9


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_many.py").write_text(SUITE)
        Path(folder, "conftest.py").write_text(CONFTEST)
        plain, checked = per_test(folder), per_test(folder, "--leakcheck")
        account = json.loads(Path(folder, "account.json").read_text())
    print(f"{'per test, from the 1,000th to the 10,000th':<46}{'pytest':>10}{'--leakcheck':>13}{'added':>10}")
    for name, without, within in zip(
        ("memory blocks kept", "objects kept", "CPU ms"), plain, checked, strict=True
    ):
        print(f"{name:<46}{without:>10.3f}{within:>13.3f}{within - without:>10.3f}")
    print(f"of that, the account takes {account * 1e3:.3f} ms (target: under 0.05)")


if __name__ == "__main__":
    main()
