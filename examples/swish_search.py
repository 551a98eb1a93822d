"""A search builds and fits one model after another. With swish, TensorFlow keeps the graphs of every one.

Keras's swish is a tf.custom_gradient. Tracing it adds an entry to the gradient registry, which not even
clear_session() empties. Written as plain ops it gives the same values and leaves nothing.

On TensorFlow 2.16 and 2.19 an entry of the optimizer keeps the graphs too, with any activation.
There, compile with run_eagerly=True, or reuse one model.

leakcheck report examples/swish_search.py
leakcheck report examples/swish_search.py --fixed
"""

import argparse

import keras
import numpy as np
import tensorflow as tf


def plain_swish(x):
    return x * tf.sigmoid(x)


def trial(width, activation):
    keras.backend.clear_session()  # or the kernel cache would grow by the names of each new model
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(width, activation)])
    model.compile("sgd", "mse")
    return model.fit(np.ones((32, 16)), np.ones((32, width)), verbose=0).history["loss"][-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--trials", type=int, default=12)
    options = parser.parse_args()
    for width in range(64, 64 + options.trials):
        print(f"width {width}: loss {trial(width, plain_swish if options.fixed else 'swish'):.3f}")
