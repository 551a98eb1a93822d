"""What following a Keras training run costs: `leakcheck report` on its script, and Monitor in its `fit`.

    python benchmarks/sampling.py [--seconds 60] [--rounds 3] [--leaky] [--sites]

Each run is a fresh process that trains for the same number of steps. Two figures are printed for each side.
"Whole run" compares wall times with the plain script's, interleaved, and is as noisy as the machine is.
"In the checker" is the time that one run spent sampling and reporting, over the time spent on the rest.
"""

import argparse
import json
import os
import statistics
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
started = time.perf_counter()
model.fit(x, y, batch_size=64, epochs=epochs, verbose=0, callbacks=callbacks)
fit = time.perf_counter() - started
if side == "monitor":
    assert monitor.report().failed == leaky, monitor.report()
atexit.register(lambda: print(json.dumps({"fit": fit, "spent": sum(spent), "samples": len(spent)})))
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

ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}


def run(script, side, epochs, leaky):
    checker = ["-m", "leakcheck", "report"] if side == "report" else []
    command = [sys.executable, *checker, script, side, str(epochs), str(leaky)]
    started = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    wall = time.perf_counter() - started
    if result.returncode != (side == "report" and leaky):
        sys.exit(f"{side} gave the wrong verdict:\n{result.stdout}\n{result.stderr}")
    return {**json.loads(result.stdout.splitlines()[-1]), "wall": wall}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, help="how long the plain script should take")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--leaky", action="store_true", help="keep a tensor every tenth batch")
    parser.add_argument("--sites", action="store_true", help="measure only the cost of creation sites")
    options = parser.parse_args()
    subprocess.run([sys.executable, "-c", SITES], env=ENVIRONMENT, stderr=subprocess.DEVNULL, check=True)
    if options.sites:
        return
    with tempfile.TemporaryDirectory() as folder:
        script = os.path.join(folder, "train.py")
        Path(script).write_text(TRAIN)
        short, longer = run(script, "plain", 1, options.leaky), run(script, "plain", 9, options.leaky)
        per_epoch = max(longer["fit"] - short["fit"], longer["fit"] / 3) / 8
        epochs = max(round((options.seconds - short["wall"]) / per_epoch), 2)
        runs = {"plain": [], "report": [], "monitor": []}
        for number in range(options.rounds):
            for side in list(runs)[:: -1 if number % 2 else 1]:
                runs[side].append(run(script, side, epochs, options.leaky))
    plain = [one["wall"] for one in runs["plain"]]
    print(f"plain script: {epochs * 200:,} steps in {', '.join(f'{wall:.1f}' for wall in plain)} s")
    for side, name, target in (("report", "leakcheck report", 5), ("monitor", "Monitor", 2)):
        whole = statistics.median(one["wall"] for one in runs[side]) / statistics.median(plain) - 1
        inside = statistics.median(one["spent"] / (one["wall"] - one["spent"]) for one in runs[side])
        samples = statistics.median(one["samples"] for one in runs[side])
        print(
            f"{name}: whole run {whole:+.1%}, in the checker {inside:.1%} (target {target}%); "
            f"{samples:.0f} samples"
        )


if __name__ == "__main__":
    main()
