"""Prints, as JSON, each holder's `retained` beside what freeing it gives back.

usage: holder_sizes.py WARMUP [CASE ...]
"""

import functools
import gc
import json
import sys
import types
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import ops

import leakcheck
from support.true_heap import in_use_with_pool

app = sys.modules["app"] = types.ModuleType("app")


def big(mib=1):
    return tf.fill([mib * 256, 1024], 1.5)


def exception():
    batch, array = big(), np.ones(2**17)  # noqa: F841
    try:
        raise ValueError
    except ValueError as error:
        return error


def many_ops(x):
    for _ in range(60):
        x = x * x
    return x


def traced(body):
    function = tf.function(body, autograph=False)
    function(tf.ones([1]))
    return function


def v1_graph():
    with tf.Graph().as_default() as graph:
        many_ops(many_ops(tf.constant(np.ones(2**15, "float32"))))
    return graph


def custom_gradient():
    traced(lambda x: many_ops(tf.nn.silu(x)))


def empty_registry():
    for name in [name for name in ops.gradient_registry._registry if name.startswith("CustomGradient")]:
        del ops.gradient_registry._registry[name]


def listed(make):
    return list, lambda: app.HOLDER.append(make())


CASES = {
    "scalars": (list, lambda: app.HOLDER.extend(tf.constant(1.0) + n for n in [tf.ones([])] * 1500)),
    "large tensors": listed(lambda: [big(), big(2)]),
    "slices": listed(lambda: big(2)[:1]),
    "aliases": listed(lambda: [(t := big()), tf.identity(t), tf.reshape(t, [-1])]),
    "arrays beside tensors": listed(lambda: {"loss": tf.ones([]) * 2, "image": np.ones(2**18)}),
    "views and bases": listed(
        lambda: (tf.ones([2]) * 2, np.ones(2**18)[:4], np.asarray(memoryview(big()))[:1])
    ),
    "variables": listed(lambda: tf.Variable(big(2))),
    "model": listed(
        lambda: keras.Sequential([keras.Input((512,)), keras.layers.Dense(1024, name="d")], name="m")
    ),
    "exception": listed(exception),
    "mock": (lambda: mock.Mock(return_value=None), lambda: app.HOLDER(big(), np.ones(2**17))),
    "lru_cache": (
        lambda: functools.lru_cache(lambda key: (big(), np.ones(2**17))),
        lambda: app.HOLDER(object()),
    ),
    "strings": listed(lambda: tf.constant([b"x" * 1000] * 2000)),
    "short strings": listed(lambda: tf.fill([50_000], "twenty bytes of text")),
    "graph: many ops": listed(lambda: traced(many_ops)),
    "graph: constants": listed(lambda: traced(lambda x: x + tf.constant(np.arange(2**18, dtype="float32")))),
    "graph: constants, without its function": listed(
        lambda: (
            traced(lambda x: x + tf.constant(np.arange(2**18, dtype="float32")))
            .get_concrete_function(tf.ones([1]))
            .graph
        )
    ),
    "graph: v1": listed(v1_graph),
    "graph: registry": (list, custom_gradient),
    "unknown: table": listed(lambda: tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)),
    "unknown: dataset": listed(lambda: tf.data.Dataset.from_tensors(big())),
}


def measure(name, warmup):
    make_holder, body = CASES[name]
    app.HOLDER = make_holder()
    try:
        leakcheck.assert_no_new_tensors(warmup=warmup, fail_on="leak library")(lambda: body() is None)()
    except leakcheck.LeakError as error:
        (finding,) = error.report.findings
    before = in_use_with_pool()
    del app.HOLDER
    empty_registry()
    # A known holder is charged with one run's gain.
    return finding.retained, (before - in_use_with_pool()) // (1 + warmup * (finding.kind == "library"))


if __name__ == "__main__":
    gc.freeze()
    print(json.dumps({name: measure(name, int(sys.argv[1])) for name in sys.argv[2:] or CASES}))
