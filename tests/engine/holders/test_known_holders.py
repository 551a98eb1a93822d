"""Holders in TensorFlow that are no test's fault, and hints that fit what was found."""

import keras
import pytest
import tensorflow as tf

from support.verdicts import failure, verdict

PRELUDE = """
import gc, weakref, leakcheck, tensorflow as tf
KEPT = []

def found(body, **options):
    try:
        leakcheck.assert_no_new_tensors(fail_on="leak library first-use", **options)(body)()
    except leakcheck.LeakError as error:
        return {finding.holder.rpartition(".")[2]: finding.kind for finding in error.report.findings}
"""

EAGER = """
def save(into, enable_async=True):
    into.append(tf.train.Checkpoint(v=tf.Variable(1.0)))
    into[-1].save("c", options=tf.train.CheckpointOptions(enable_async=enable_async))
    into[-1].sync()

assert found(lambda: save([])) == {"AsyncCheckpointHelper": "library", "<default graph of another thread>": "first-use"}
assert found(lambda: save(KEPT))["KEPT"] == "leak"
assert not found(lambda: save([], enable_async=False))

def trace():
    global graph
    graph = weakref.ref(tf.function(lambda x: x * 2).get_concrete_function(tf.ones([2])).graph)

tf.debugging.enable_check_numerics()
assert found(trace) == {"_CHECK_NUMERICS_INPUT_LOOKUP": "library"}
tf.debugging.disable_check_numerics()
from tensorflow.python.debug.lib import check_numerics_callback
check_numerics_callback._CHECK_NUMERICS_INPUT_LOOKUP.clear(), gc.collect()
assert graph() is None
assert not found(trace)
"""

GRAPH_MODE = """
import tf_keras
tf.compat.v1.disable_eager_execution()

def build():
    tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=(1,))]).get_weights()

assert found(build) == found(build, warmup=1) == {"_SESSION": "first-use"}
assert found(lambda: (build(), KEPT.append(tf_keras.src.backend.get_session())))["KEPT"] == "leak"
assert "_SESSION" not in (found(lambda: (build(), tf_keras.backend.clear_session())) or ())
"""


def test_async_checkpoints_and_check_numerics(python):
    done = python("-c", PRELUDE + EAGER)
    assert done.returncode == 0, done.stderr


def test_the_session_of_tf_keras_is_replaced_and_never_piles_up(python):
    pytest.importorskip("tf_keras")
    done = python("-c", PRELUDE + GRAPH_MODE)
    assert done.returncode == 0, done.stderr


def test_only_swish_gets_the_advice_for_swish():
    @tf.custom_gradient
    def square(x):
        return x * x, lambda upstream: 2 * x * upstream

    def hint(function):
        report = failure(lambda: tf.function(lambda x: function(x))(tf.ones([2])) is None, fail_on="library")
        return report.findings[0].hint

    assert "swish" in hint(tf.nn.silu)
    assert "swish" not in hint(square).lower()


def test_a_replaced_value_is_not_said_to_have_grown():
    before = tf.random.get_global_generator()
    report = failure(lambda: tf.random.set_global_generator(tf.random.Generator.from_seed(1)), warmup=1)
    tf.random.set_global_generator(before)
    assert report.findings[0].hint.endswith("But this was made after the warm-up.")


@pytest.mark.parametrize(("count", "expected"), [(3, "clean"), (3000, "leak")])
def test_losses_that_pile_up_within_one_check(app, count, expected):
    app.LAYER = keras.layers.Dense(1)

    def add_losses():
        for _ in range(count):
            app.LAYER.add_loss(tf.ones([]) * 2)

    assert verdict(add_losses) == expected
