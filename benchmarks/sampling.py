"""What following a Keras training run costs: `leakcheck report` on its script, and Monitor in its `fit`.

    python benchmarks/sampling.py [cost] [level] [sites] [--seconds 60] [--leaky]

cost   runs the plain script beside a checked one, each on a core of its own. They swap cores five times a second, so
       both see the same machine, and their CPU times can be compared. It needs two idle cores.
level  follows a loop that is ten times as long, and one that has ten times the objects.
sites  times a tiny eager op with and without creation sites.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = """
import atexit, json, sys, time
side, epochs, leaky = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
spent = []

if side != "plain":
    from leakcheck.engine.sampling.sampler import Sampler

    def timed(method):
        def wrapper(*args, **options):
            started = time.thread_time()
            try:
                return method(*args, **options)
            finally:
                spent.append(time.thread_time() - started)
        return wrapper

    Sampler.sample, Sampler.report = timed(Sampler.sample), timed(Sampler.report)

import keras
import numpy as np

rng = np.random.default_rng(0)
x, y = rng.normal(size=(12800, 128)).astype("float32"), rng.integers(10, size=12800)
hidden = [keras.layers.Dense(256, "relu") for _ in range(4)]
model = keras.Sequential([keras.Input((128,)), *hidden, keras.layers.Dense(10, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
KEPT = []


class KeepBias(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if batch % 10 == 0:
            KEPT.append(hidden[0].bias + 0)


callbacks = [KeepBias()] if leaky else []
if side == "monitor":
    import leakcheck

    monitor = leakcheck.Monitor()
    callbacks.append(monitor.keras_callback())
started = time.process_time()
model.fit(x, y, batch_size=64, epochs=epochs, verbose=0, callbacks=callbacks)
fit = time.process_time() - started
if side == "monitor":
    assert monitor.report().failed == leaky, monitor.report()
figures = lambda: {"fit": fit, "cpu": time.process_time(), "spent": sum(spent), "samples": len(spent)}
atexit.register(lambda: print(json.dumps(figures())))
"""

SITES = """
import time
import tensorflow as tf
from leakcheck.tf import sites

def per_op():
    started = time.process_time()
    for _ in range(20_000):
        x + x
    return (time.process_time() - started) / 20_000

x, off, on = tf.ones([8]), [], []
for _ in range(7):
    off.append(per_op())
    sites.start_sites()
    on.append(per_op())
    sites.stop_sites()
print(f"creation sites: {min(off) * 1e6:.1f} us a tiny eager op when off, {min(on) * 1e6:.1f} us when on")
"""

LEVEL = """
import sys, time
import tensorflow as tf
import leakcheck
from leakcheck.meters.heap_totals import heap_in_use

seconds, count = float(sys.argv[1]), int(sys.argv[2])
ROWS = [{"row": [number], "mask": tf.ones([4]) * 2 if number % 200 == 0 else None} for number in range(count)]
x = tf.ones([128, 128])
x @ x
monitor, spent, heap, started = leakcheck.Monitor(host=True), 0, heap_in_use(), time.process_time()
while time.process_time() - started < seconds:
    for _ in range(100):
        x @ x
    before = time.thread_time()
    monitor.step()
    spent += time.thread_time() - before
kept = (heap_in_use() - heap) / 2**20
assert not monitor.report().failed
print(f"{seconds:4.0f} s, {count:>7,} rows: {spent / seconds:.1%} of the time in samples; it keeps {kept:.1f} MiB")
"""

ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}


def start(script, side, epochs, leaky):
    checker = ["-m", "leakcheck", "report"] if side == "report" else []
    command = [sys.executable, *checker, script, side, str(epochs), str(leaky)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=ENVIRONMENT
    )


def figures(process, expected_status=0):
    output = process.communicate()[0]
    if process.returncode != expected_status:
        sys.exit(f"{process.args} gave the wrong verdict:\n{output}")
    return json.loads(output.splitlines()[-1])


def pin(process, core):
    with contextlib.suppress(OSError):  # it has ended
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            os.sched_setaffinity(int(thread), [core])


def beside_plain(script, side, epochs, leaky, cores):
    """On one shared core the run would take twice as long by the clock, which paces the samples."""
    pair = [start(script, name, epochs, leaky) for name in ("plain", side)]
    while any(process.poll() is None for process in pair):
        for process, core in zip(pair, cores := cores[::-1], strict=True):
            pin(process, core)
        time.sleep(0.2)
    return figures(pair[0]), figures(pair[1], side == "report" and leaky)


def cost(seconds, leaky):
    cores = sorted(allowed := os.sched_getaffinity(0))[-2:]
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    os.sched_setaffinity(
        0, cores[:1]
    )  # TensorFlow sizes its pools of threads by the cores that it starts with
    with tempfile.TemporaryDirectory() as folder:
        script = os.path.join(folder, "train.py")
        Path(script).write_text(TRAIN)
        short, longer = (figures(start(script, "plain", epochs, leaky)) for epochs in (1, 9))
        per_epoch = max(longer["fit"] - short["fit"], longer["fit"] / 3) / 8
        epochs = max(round((seconds - short["cpu"]) / per_epoch), 2)
        for side, name, target in (("report", "leakcheck report", 0.05), ("monitor", "Monitor", 0.02)):
            plain, run = beside_plain(script, side, epochs, leaky, cores)
            added = run["cpu"] / plain["cpu"] - 1
            print(
                f"{name}: {added:+.1%} CPU time (target {target:.0%}, {'met' if added < target else 'MISSED'}); "
                f"{run['samples']} samples took {run['spent'] / plain['cpu']:.1%}; "
                f"the plain script took {plain['cpu']:.1f} s for {epochs * 200:,} steps"
            )
    os.sched_setaffinity(0, allowed)


def run_code(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    subprocess.run(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["cost", "level", "sites"])
    parser.add_argument("--seconds", type=float, default=60, help="how long the plain script should take")
    parser.add_argument("--leaky", action="store_true", help="keep a tensor every tenth batch")
    options = parser.parse_args()
    if "cost" in options.parts:
        cost(options.seconds, options.leaky)
    if "level" in options.parts:
        for length, rows in ((0.2, 10_000), (2, 10_000), (0.2, 100_000)):
            run_code(LEVEL, length * options.seconds, rows)
    if "sites" in options.parts:
        run_code(SITES)


if __name__ == "__main__":
    main()
