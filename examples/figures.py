"""A training loop plots its weights in each epoch. pyplot keeps every figure until it is closed.

leakcheck report examples/figures.py
leakcheck report examples/figures.py --fixed
"""

import io
import sys

import matplotlib.pyplot as plt
import tensorflow as tf

plt.switch_backend("agg")
plt.rcParams["figure.max_open_warning"] = 0
weights = tf.Variable(tf.random.normal([256, 256]))

for _ in range(60):
    weights.assign_sub(0.01 * tf.sign(weights))
    figure = plt.figure()
    figure.figimage(weights.numpy())
    figure.savefig(io.BytesIO(), format="raw")
    if "--fixed" in sys.argv:
        plt.close(figure)
