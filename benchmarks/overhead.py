"""What a check adds to a test, beside TensorFlow's own decorator in the same process.

The overhead is the CPU time of the decorated call less that of the test's body, which is timed from inside.
"""

import contextlib
import gc
import statistics
import time
import warnings

from timing import header, show  # isort: skip  it quietens TensorFlow

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import test_util

import leakcheck

DATA = np.ones((8, 64), "float32")
KEPT = []


def eager():
    tf.ones([4]) + 1


def model():
    return keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(64)])


def build_and_call():
    model()(DATA)


def fit():
    trained = model()
    trained.compile("adam", "mse")
    trained.fit(DATA, DATA, verbose=0)


def leak():
    KEPT.append({"loss": tf.ones([4]) + 1})


def returns():
    return tf.ones([4]) + 1


def library():
    tf.function(tf.nn.silu)(tf.ones([4]))


def overhead(decorator, body, repeats):
    inside = [0.0]

    def test(self):
        start = time.thread_time()
        result = body()
        inside[0] = time.thread_time() - start
        return result

    checked, extra = decorator(test), []
    for _ in range(repeats):
        with contextlib.suppress(AssertionError):
            start = time.thread_time()
            checked(None)
        extra.append(time.thread_time() - start - inside[0])
    return statistics.median(extra)


def compare(name, body, repeats, target):
    body()
    theirs = overhead(test_util.assert_no_new_tensors, body, 5)
    ours = overhead(leakcheck.assert_no_new_tensors, body, repeats)
    show(name, ours, theirs, target)
    return ours


def main():
    warnings.simplefilter("ignore", leakcheck.LibraryLeakWarning)
    fit()
    gc.collect()
    count = len(gc.get_objects())
    print(f"TensorFlow {tf.__version__}, {count:,} tracked objects")
    header("TensorFlow")
    compare("passing eager test", eager, 5000, 10_000)
    compare("passing test that returns a tensor", returns, 1000, 2000)
    compare("build and call a Keras model", build_and_call, 100, 500)
    compare("small fit", fit, 11, 50)
    compare("test that hits a known library holder", library, 30, 50)
    compare("failing test, chain included", leak, 11, 4)
    small = overhead(leakcheck.assert_no_new_tensors, eager, 5000)
    ballast = [[] for _ in range(9 * count)]
    gc.collect()
    large = overhead(leakcheck.assert_no_new_tensors, eager, 5000)
    show(f"eager test, {len(ballast) + count:,} objects against {count:,}", large, small, 2, at_most=True)


if __name__ == "__main__":
    main()
