"""50 small TensorFlow tests: a fork each (`--leakcheck-isolate`) against an interpreter each.

    python benchmarks/isolation.py [--interpreters N] [--rounds N]

Target: at least 30 times faster per test. Times are wall-clock, since the server imports TensorFlow while
pytest does. By default 9 of the 50 tests get an interpreter, interleaved with the isolated runs.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNT = 50

BODIES = [
    "assert float(tf.reduce_sum(tf.ones([{n}, 8]))) == 8 * {n}",
    "x = tf.ones([{n}, {n}])\n    assert float((x @ x)[0, 0]) == {n}",
    "v = tf.Variable(1.0)\n    v.assign_add({n}.0)\n    assert float(v) == {n} + 1",
    "x = tf.constant({n}.0)\n    with tf.GradientTape() as tape:\n        tape.watch(x)\n        y = x * x\n"
    "    assert float(tape.gradient(y, x)) == 2 * {n}",
    "assert int(tf.function(lambda x: x + 1)(tf.constant({n}))) == {n} + 1",
]

# Notes when each test ends, as seen from the main process.
CONFTEST = """
import json, time
ends = []
def pytest_runtest_logfinish():
    ends.append(time.perf_counter())
def pytest_sessionfinish():
    with open("ends.json", "w") as file:
        json.dump(ends, file)
"""


def pytest(folder, *args):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", "-p", "no:cacheprovider", *args]
    began = time.perf_counter()
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stdout + run.stderr)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--interpreters", type=int, default=9, help=f"tests to run the slow way, up to {COUNT}"
    )
    parser.add_argument("--rounds", type=int, default=3, help="isolated runs of all the tests")
    options = parser.parse_args()
    sample = [index * 7 % COUNT for index in range(options.interpreters)]
    fresh, whole, each = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        tests = (f"def test_{i}():\n    {BODIES[i % len(BODIES)].format(n=i + 2)}\n" for i in range(COUNT))
        Path(folder, "test_small.py").write_text("\n".join(["import tensorflow as tf\n", *tests]))
        Path(folder, "conftest.py").write_text(CONFTEST)
        for round_ in range(options.rounds):
            whole.append(pytest(folder, "--leakcheck-isolate"))
            ends = json.loads(Path(folder, "ends.json").read_text())
            assert len(ends) == COUNT
            each.append((ends[-1] - ends[0]) / (COUNT - 1))
            fresh += [pytest(folder, f"test_small.py::test_{i}") for i in sample[round_ :: options.rounds]]

    peer, marginal, total = statistics.mean(fresh), statistics.median(each), statistics.median(whole)
    print(f"an interpreter each        {peer * 1000:7.0f} ms a test (mean of {len(fresh)})")
    print(f"a fork each                {marginal * 1000:7.0f} ms a test  {peer / marginal:5.1f}x")
    print(
        f"  with pytest's own start  {total / COUNT * 1000:7.0f} ms a test  {peer * COUNT / total:5.1f}x "
        f"({total:.1f} s for all {COUNT})"
    )


if __name__ == "__main__":
    main()
