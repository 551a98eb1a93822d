"""A tf.function is called with a Python number that changes, so it makes and keeps a new graph each time.

leakcheck report examples/retracing.py:leaky
leakcheck report examples/retracing.py:fixed
"""

import itertools

import tensorflow as tf

WEIGHTS = tf.Variable(tf.ones([64, 64]))
STEPS = itertools.count(1)


@tf.function
def decay(rate):
    WEIGHTS.assign_sub(rate * WEIGHTS)


def leaky():
    decay(0.1 / next(STEPS))


def fixed():
    decay(tf.constant(0.1 / next(STEPS)))
