"""Prints, as JSON, each leaking case's hint and how fast the heap grows with and without following it."""

import atexit
import contextvars
import functools
import gc
import json
import logging
import sys
import threading
import traceback
import types
import unittest
import warnings
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import leakcheck
from support.true_heap import in_use_with_pool

CALLS = 3
app = sys.modules["app"] = types.ModuleType("app")
CASES = {}


def case(*advice, check=leakcheck.assert_no_new_tensors):
    """A case sets up, and returns a step. The step follows the piece of advice whose number it is given, from 1."""
    return lambda function: CASES.update({function.__name__: (function, advice, check)})


def big():
    return tf.fill([256, 1024], 1.5)


def heavy(x):
    return x + tf.constant(np.arange(2**16, dtype="float32"))[0]


@case("float(x)")
def scalars():
    return lambda way: app.KEPT.extend(float(x) if way else x for x in [tf.exp(1.0) for _ in range(500)])


@case("float(tf.reduce_mean(x))", "remove it")
def activations():
    def step(way):
        app.KEPT.append(float(tf.reduce_mean(big())) if way == 1 else big())
        if way == 2:
            app.KEPT.pop()

    return step


@case("Remove it")
def variables():
    return lambda way: (app.KEPT.append(tf.Variable(big())), way and app.KEPT.pop())


@case("cached_property", "cache_clear()")
def cached_method():
    class Encoder:
        table = functools.lru_cache(lambda self: big())
        own = functools.cached_property(lambda self: big())

    app.Encoder = Encoder
    return lambda way: (
        Encoder().own if way == 1 else Encoder().table(),
        way == 2 and Encoder.table.cache_clear(),
    )


@case("plain values", "cache_clear()")
def cached_function():
    app.cached = functools.lru_cache(lambda key, plain: float(big()[0, 0]) if plain else big())
    return lambda way: (app.cached(object(), way == 1), way == 2 and app.cached.cache_clear())


@case("str(error)", "clear_frames")
def exception():
    def fail(batch):
        raise ValueError

    def step(way):
        try:
            fail(big())
        except ValueError as error:
            app.KEPT.append(str(error) if way == 1 else error)
            if way == 2:
                traceback.clear_frames(error.__traceback__)

    return step


@case("reset_mock()", "inside the test")
def recording_mock():
    app.SINK = mock.Mock()
    return lambda way: ((mock.Mock() if way == 2 else app.SINK)(big()), way == 1 and app.SINK.reset_mock())


@case("Log a number")
def log_record():
    return lambda way: app.KEPT.append(
        logging.makeLogRecord({"args": (float(big()[0, 0]) if way else big(),)})
    )


@case("delete the attribute")
def finished_case():
    def step(way):
        app.KEPT.append(unittest.TestCase())
        app.KEPT[-1].batch = big()
        if way:
            del app.KEPT[-1].batch

    return step


@case("Exhaust it", "close()")
def generator():
    def batches(data):
        yield 1

    def step(way):
        app.KEPT.append(running := batches(big()))
        next(running)
        (tuple, lambda: list(running), running.close)[way]()

    return step


@case("join it")
def thread():
    def work(ready, stop):
        batch = big()  # noqa: F841
        ready.set()
        stop.wait()

    def step(way):
        events = threading.Event(), threading.Event()
        (worker := threading.Thread(target=work, args=events, daemon=True)).start()
        events[0].wait()
        if way:
            events[1].set()
            worker.join()

    return step


@case("Unregister")
def callback():
    def step(way):
        atexit.register(flush := functools.partial(id, big()))
        if way:
            atexit.unregister(flush)

    return step


@case("Reset it")
def context_variable():
    def step(way):
        token = (variable := contextvars.ContextVar("batch")).set(big())
        if way:
            variable.reset(token)

    return step


@case("Use a list")
def object_array():
    def step(way):
        cell = [None] if way else np.empty(1, object)
        cell[0] = [cell, big()]

    return step


@case("new tape", "tape.reset()")
def tape():
    app.TAPE, weights = tf.GradientTape(persistent=True), tf.Variable(big())

    def step(way):
        with tf.GradientTape() if way == 1 else app.TAPE as recording:
            if way == 2:
                recording.reset()
            tf.tanh(weights)

    return step


@case("input_signature", "reduce_retracing=True")
def retracing():
    sizes, options = (
        iter(range(1, 99)),
        ({}, {"input_signature": [tf.TensorSpec([None])]}, {"reduce_retracing": True}),
    )
    app.functions = [tf.function(heavy, autograph=False, **each) for each in options]
    return lambda way: [app.functions[way](tf.ones([next(sizes)])) for _ in range(2)]


@case("Build them once")
def growing_graph():
    app.GRAPH = tf.Graph()

    def step(way):
        if not app.GRAPH.finalized:
            with app.GRAPH.as_default():
                heavy(1.0)
        if way:
            app.GRAPH.finalize()

    return step


@case("Build those models once")
def shared_layer():
    app.LAYER = keras.layers.ReLU()

    def build():
        source = keras.Input((256,))
        return keras.Model(source, app.LAYER(keras.layers.Dense(1024, name="d")(source)))

    once = functools.cache(build)
    return lambda way: once() if way else build()


@case("Trace once", "x * tf.sigmoid(x)", "switch that off")
def custom_gradient():
    def body(x, way=0):
        return heavy(x * tf.sigmoid(x) if way == 2 else tf.nn.silu(x))

    once = tf.function(body, autograph=False)
    return lambda way: {1: once, 3: body}.get(way, tf.function(body, autograph=False))(tf.ones([1]), way)


@case("Take the gradient", "stop_recording()")
def py_function():
    def step(way):
        with tf.GradientTape() as recording:
            recording.watch(x := big())
            with recording.stop_recording() if way == 2 else tf.name_scope("step"):
                y = tf.py_function(tf.exp, [x], tf.float32)
        if way == 1:
            recording.gradient(y, x)

    return step


@case("Drop it", "copy out", check=leakcheck.assert_no_device_growth)
def view():
    def step(way):
        row = np.asarray(memoryview(big()))[0]
        app.KEPT.append((row, None, row[:4].copy())[way])

    return step


@case("Drop it", check=leakcheck.assert_no_device_growth)
def capsule():
    return lambda way: (app.KEPT.append(tf.experimental.dlpack.to_dlpack(big())), way and app.KEPT.pop())


@case("Bound its length", "empty value", check=leakcheck.assert_no_device_growth)
def swelling_variable():
    app.ROWS = tf.Variable(big(), shape=[None, 1024])

    def step(way):
        rows = tf.concat([app.ROWS, big()], 0)
        app.ROWS.assign((rows, tf.identity(rows[-256:]) * 1, tf.zeros([0, 1024]))[way])

    return step


@case("experimental_is_anonymous=True", check=leakcheck.assert_no_device_growth)
def table():
    def step(way):
        tf.lookup.experimental.DenseHashTable(
            tf.int64, tf.int64, 0, -1, -2, initial_num_buckets=2**16, experimental_is_anonymous=bool(way)
        )

    return step


@case("close its InteractiveSession")  # it is last, since the sessions that it leaves open end eager mode
def session():
    def step(way):
        with (graph := tf.Graph()).as_default():
            heavy(1.0)
        opened = tf.compat.v1.InteractiveSession(graph=graph)
        if way:
            opened.close()

    return step


def growth(step, way, on_device):
    def level():
        return tf.config.experimental.get_memory_info("CPU:0")["current"] if on_device else in_use_with_pool()

    step(way)
    before = level()
    for _ in range(CALLS):
        step(way)
    return (level() - before) // CALLS


def follow(set_up, advice, check):
    app.KEPT = []
    step, finding = set_up(), types.SimpleNamespace(hint="", retained=None)
    try:
        check(fail_on="leak growth library")(lambda: step(0) is None)()
    except leakcheck.LeakError as error:
        finding = error.report.findings[0]
    rates = [growth(step, way, check is leakcheck.assert_no_device_growth) for way in range(len(advice) + 1)]
    return {"hint": finding.hint, "advice": advice, "rates": rates, "retained": finding.retained}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gc.freeze()
    on_device = sys.argv[1] == "device"
    chosen = {
        name: row for name, row in CASES.items() if (row[2] is leakcheck.assert_no_device_growth) == on_device
    }
    print(json.dumps({name: follow(*row) for name, row in chosen.items()}))
