"""Prove that gradient checkpointing is what makes a model fit.

    pytest examples/test_out_of_memory.py

Each test gets a process of its own with 64 MiB of device memory, so the two pass in either order, and next to
any other test. The first takes ten seconds: TensorFlow waits that long for memory before it gives up.
"""

import pytest
import tensorflow as tf

import leakcheck

BLOCKS = LAYERS = 10
BATCH, WIDTH = 4096, 64  # each activation takes 1 MiB, and there are 100


def block(x, weights):
    for _ in range(LAYERS):
        x = tf.tanh(tf.matmul(x, weights))
    return x


def gradient(block):
    weights = tf.eye(WIDTH)
    x = tf.fill([BATCH, WIDTH], 0.5)
    with tf.GradientTape() as tape:
        tape.watch(weights)
        for _ in range(BLOCKS):
            x = block(x, weights)
        loss = tf.reduce_mean(x)
    return tape.gradient(loss, weights)


@leakcheck.isolated(memory_limit="64MiB")
def test_the_plain_model_runs_out_of_memory():
    with pytest.raises(tf.errors.ResourceExhaustedError):
        gradient(tf.function(block))


@leakcheck.isolated(memory_limit="64MiB")
def test_its_checkpointed_twin_fits():
    result = gradient(tf.recompute_grad(tf.function(block)))
    assert 0 < float(tf.norm(result)) < float("inf")
