"""After tf.random.set_seed, each eager random op gets a seed of its own, and a cached kernel for it.

No tensor stays alive and no allocator counts the bytes. Inside a tf.function
the op has one kernel, and still gives new numbers in every call.

leakcheck report examples/seeded_random.py:leaky
leakcheck report examples/seeded_random.py:fixed
"""

import tensorflow as tf

tf.random.set_seed(7)


@tf.function
def noise():
    return tf.random.uniform([64])


def leaky():
    for _ in range(40):
        tf.random.uniform([64])


def fixed():
    for _ in range(40):
        noise()
