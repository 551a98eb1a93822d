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
        plain, checked = per_test(folder), per_test(folder, "--leakcheck")
    print(f"{'per test, from the 1,000th to the 10,000th':<46}{'pytest':>10}{'--leakcheck':>13}{'added':>10}")
    for name, without, within in zip(
        ("memory blocks kept", "objects kept", "CPU ms"), plain, checked, strict=True
    ):
        print(f"{name:<46}{without:>10.3f}{within:>13.3f}{within - without:>10.3f}")


if __name__ == "__main__":
    main()
