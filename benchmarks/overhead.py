"""What a check adds to a test, beside TensorFlow's own decorator in the same process.

The overhead is the CPU time of the decorated call less that of the test's body, which is timed from inside.
"""

import contextlib
import gc
import itertools
import statistics
import time
import warnings

from timing import header, show  # isort: skip  it quietens TensorFlow

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import test_util

import leakcheck
from leakcheck.engine.tensors import near_search

DATA = np.ones((8, 64), "float32")
KEPT = []
SIZES = itertools.count(1)
TRACED = tf.function(lambda x: tf.reduce_sum(x * x + 1), autograph=False)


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


def first_trace():
    TRACED(tf.ones([next(SIZES)]))


def first_sighting():
    near_search.forget()
    leak()


def py_function():
    with tf.GradientTape() as tape:
        tape.watch(x := tf.ones([4]) + 1)
        tf.py_function(tf.exp, [x], tf.float32)


def default_graph():
    with tf.compat.v1.get_default_graph().as_default():
        tf.constant(1.0) + 1


def generator():
    tf.random.set_global_generator(tf.random.Generator.from_seed(1))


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


def compare(name, body, repeats, target, **options):
    body()
    theirs = overhead(test_util.assert_no_new_tensors, body, 3)
    ours = overhead(leakcheck.assert_no_new_tensors(**options), body, repeats)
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
    compare("known holder: the gradient registry", library, 30, 100)
    compare("known holder: py_function under a tape", py_function, 11, 100)
    compare("known holder: the default graph", default_graph, 30, 100, fresh_graph=False)
    compare("known holder: the global generator", generator, 30, 100)
    compare("first trace of a long-lived function", first_trace, 21, 100)
    compare("accepted leak", leak, 51, 100, ignore="*KEPT*")
    compare("failing test, chain and size included", leak, 21, 25)
    compare("  the first time that its holder is seen", first_sighting, 21, 25)
    small = overhead(leakcheck.assert_no_new_tensors, eager, 5000)
    ballast = [[] for _ in range(9 * count)]
    gc.collect()
    large = overhead(leakcheck.assert_no_new_tensors, eager, 5000)
    show(f"eager test, {len(ballast) + count:,} objects against {count:,}", large, small, 2, at_most=True)


if __name__ == "__main__":
    main()
