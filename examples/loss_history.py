"""A training loop logs each step's loss as a tensor, which pins its device memory for good.

leakcheck report examples/loss_history.py:leaky
leakcheck report examples/loss_history.py:fixed
"""

import tensorflow as tf

WEIGHTS = tf.Variable(tf.zeros([64, 64]))
HISTORY = []


def train_step():
    with tf.GradientTape() as tape:
        loss = tf.square(tf.ones([64, 64]) @ WEIGHTS - 1)
    WEIGHTS.assign_sub(1e-4 * tape.gradient(loss, WEIGHTS))
    return loss


def leaky():
    HISTORY.append({"loss": train_step()})


def fixed():
    HISTORY.append({"loss": float(tf.reduce_mean(train_step()))})
