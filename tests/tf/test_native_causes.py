"""Each native cause is named, confirmed by its counter, and stopped by following its hint."""

import collections
import gc
import itertools
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from leakcheck.meters.hooks import Frame, Recording, Site, paused
from leakcheck.tf.host import cause_hints as hints
from leakcheck.tf.host.causes import cause_of, counters
from support import forgetful
from support.own_runtime import own_runtime

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the hooks need Linux")

TOLERANCE = 10 * 1024
NUMBERS = itertools.count(1)
DEFAULT_ALLOCATOR = {"TF_CPU_ALLOCATOR_USE_BFC": None}


def growth(scenario):
    """Return the least that any of three repeats kept, by cause and line, after one warm-up."""
    packages = Path(sys.modules["tensorflow"].__file__).parents[1]
    recording = Recording(0, [str(packages), os.path.dirname(os.__file__)])
    levels = []
    for _ in range(4):
        scenario()
        gc.collect()
        sys._clear_type_cache()
        with paused():
            levels.append(recording.levels())
    recording.close()
    sums = collections.defaultdict(lambda: [0, 0, 0])
    for number in set().union(*levels):
        steps = [after.get(number, 0) - before.get(number, 0) for before, after in itertools.pairwise(levels)]
        if any(steps):
            site = recording.site(number)
            key = cause_of(site), site.line
            sums[key] = [a + b for a, b in zip(sums[key], steps, strict=True)]
    return collections.Counter({key: min(steps) for key, steps in sums.items() if min(steps) > 0})


def assert_grows(scenario, holder, hint, counted=True):
    before = counters().get(holder, 0)
    (cause, line), nbytes = growth(scenario).most_common(1)[0]
    assert (cause.holder, cause.hint) == (holder, hint), cause
    assert nbytes > TOLERANCE and line.startswith(f"{__file__}:"), (nbytes, line)
    assert not counted or counters()[holder] >= before + 4, (before, counters())


def assert_level(*scenarios):
    for scenario in scenarios:
        grown = growth(scenario)
        assert grown.total() < TOLERANCE, (scenario, grown.most_common(3))


@own_runtime(**DEFAULT_ALLOCATOR)
def test_new_variable_names():
    import keras

    def build(name=None):
        keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, name=name)], name=name)

    assert_grows(build, "<kernel cache>", hints.NEW_NAMES)
    assert_level(lambda: build("fixed"), lambda: (build(), keras.backend.clear_session(free_memory=False)))


@own_runtime(**DEFAULT_ALLOCATOR)
def test_seeded_random_ops():
    import tensorflow as tf

    tf.random.set_seed(1)
    assert_grows(lambda: tf.random.normal([4]), "<kernel cache>", hints.SEEDED_RANDOM)
    generator = tf.random.Generator.from_seed(1)
    assert_level(
        lambda: generator.normal([4]),
        lambda: tf.random.stateless_normal([4], [next(NUMBERS), 0]),
        tf.function(lambda: tf.random.normal([4]), autograph=False),
    )


@own_runtime(**DEFAULT_ALLOCATOR)
def test_new_attributes_and_queues():
    import tensorflow as tf

    x = tf.ones([4])
    assert_grows(lambda: tf.nn.leaky_relu(x, 1 / next(NUMBERS)), "<kernel cache>", hints.NEW_ATTRIBUTES)
    assert_level(lambda: tf.nn.leaky_relu(x, 0.5), lambda: tf.maximum(x, x / next(NUMBERS)))
    assert_grows(lambda: tf.queue.FIFOQueue(1, tf.float32), "<kernel cache>", hints.NEW_RESOURCES)
    queue = tf.queue.FIFOQueue(1, tf.float32)
    assert_level(lambda: (queue.enqueue(x), queue.dequeue()))


@pytest.mark.slow
@own_runtime(**DEFAULT_ALLOCATOR)
def test_pipelines_of_new_shapes():
    import keras
    import numpy as np

    # A layer that multiplies would also grow oneDNN's cache with each new shape.
    model = keras.Sequential([keras.Input((None, 2)), keras.layers.Identity()])

    def batch(length=None):
        return np.ones((1, length or next(NUMBERS), 2), "float32")

    assert_grows(lambda: model.predict(batch(), verbose=0), "<kernel cache>", hints.NEW_DATASET_SHAPES)
    assert_level(lambda: model.predict(batch(64), verbose=0), lambda: model.predict_on_batch(batch()))
    drips = growth(lambda: model.predict(batch(64), verbose=0))
    assert {cause.role for cause, _ in drips} - {"python"} == {"drip"}


@own_runtime(**DEFAULT_ALLOCATOR)
def test_xla():
    import tensorflow as tf

    def doubler(jit_compile):
        signature = [tf.TensorSpec([None])]
        return tf.function(
            lambda x: x * 2, input_signature=signature, jit_compile=jit_compile, autograph=False
        )

    compiled, plain = doubler(True), doubler(False)
    assert_grows(lambda: compiled(tf.ones([next(NUMBERS)])), "<XLA cache>", hints.XLA)
    assert_grows(lambda: doubler(True)(tf.ones([3])), "<XLA cache>", hints.XLA)
    assert_level(lambda: compiled(tf.ones([64])), lambda: plain(tf.ones([next(NUMBERS)])))


@own_runtime(**DEFAULT_ALLOCATOR)
def test_lookup_tables():
    import keras
    import tensorflow as tf

    keys = tf.range(5000, dtype=tf.int64)

    def static(**options):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys), -1, **options)

    def mutable(**options):
        tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1, **options).insert(keys, keys)

    assert_grows(static, "<lookup tables>", hints.TABLES)
    assert_grows(mutable, "<lookup tables>", hints.TABLES)
    assert_level(
        lambda: static(experimental_is_anonymous=True), lambda: mutable(experimental_is_anonymous=True)
    )
    tables = counters()["<lookup tables>"]

    def destroyed():
        tf.raw_ops.DestroyResourceOp(resource=static().resource_handle)
        keras.backend.clear_session(free_memory=False)

    assert_level(destroyed)
    assert counters()["<lookup tables>"] == tables


@own_runtime(**DEFAULT_ALLOCATOR)
def test_what_python_holds_has_its_role_and_functions_are_counted():
    import numpy as np
    import tensorflow as tf

    kept, graph, x = [], tf.Graph(), tf.ones([50_000])

    def add_ops():
        with graph.as_default():
            tf.constant(np.ones(50_000)) + 1

    def trace():
        kept.append(tf.function(lambda x: x + 1, autograph=False))
        kept[-1](x)

    def largest_role(scenario):
        return growth(scenario).most_common(1)[0][0][0].role

    assert largest_role(lambda: kept.append(x + 1)) == "tensor"
    assert largest_role(lambda: kept.append(x.numpy())) == "python"
    assert largest_role(lambda: kept.append(bytes(50_000))) == "python"
    assert largest_role(add_ops) == "graph"
    functions = counters()["<function library>"]
    causes = {cause.holder: cause.hint for cause, _ in growth(trace)}
    assert causes["<function library>"] == causes["<kernel cache>"] == hints.NEW_FUNCTIONS
    assert counters()["<function library>"] == functions + 4
    once = tf.function(lambda x: x + 1, input_signature=[tf.TensorSpec([None])], autograph=False)
    assert_level(lambda: once(tf.ones([next(NUMBERS)])))


def convolve(height):
    import tensorflow as tf

    tf.nn.conv2d(tf.ones([1, 16 + height, 16, 3]), tf.ones([3, 3, 3, 8]), 1, "SAME")


def pooled_bytes():
    import tensorflow as tf

    recording = Recording(1 << 16)
    tf.ones([4_000_000]) + 1
    return sum(n for site, n in recording.levels().items() if cause_of(recording.site(site)).role == "pool")


def with_onednn():
    assert_grows(lambda: convolve(next(NUMBERS)), "<oneDNN cache>", hints.ONEDNN, counted=False)
    assert_level(lambda: convolve(0))
    assert pooled_bytes() >= 16_000_000


def without_onednn():
    assert_level(lambda: convolve(next(NUMBERS)))
    assert pooled_bytes() == 0


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is for x86-64")
@pytest.mark.parametrize(("body", "setting"), [(with_onednn, "1"), (without_onednn, "0")])
def test_onednn_and_its_pool(body, setting):
    """TensorFlow reads the setting while it loads, so a warm fork would not do."""
    call = f"runpy.run_path({__file__!r})[{body.__name__!r}]()"
    code = f"import gc, os, runpy; gc.disable(); import tensorflow; gc.freeze(); {call}; os._exit(0)"
    path = os.pathsep.join(sys.path)
    variables = {"TF_ENABLE_ONEDNN_OPTS": setting, "TF_CPU_ALLOCATOR_USE_BFC": "false", "PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@own_runtime(**DEFAULT_ALLOCATOR)
def test_counters_do_not_start_the_runtime():
    import tensorflow as tf

    assert counters() == {}
    tf.config.threading.set_intra_op_parallelism_threads(3)  # raises once it has started


@pytest.mark.parametrize("function", ["forget_bytes", "forget_copy", "forget_decref"])
def test_an_extension_is_named(tmp_path, function):
    leak = getattr(forgetful.load(forgetful.build(tmp_path)), function)
    recording = Recording()
    for _ in range(100):
        leak()
    levels = recording.levels()
    recording.close()
    cause = cause_of(recording.site(max(levels, key=levels.get)))
    assert cause.holder == f"<native forgetful: {function}>"
    assert cause.role == ("python" if function == "forget_decref" else "native")


@pytest.mark.parametrize(
    ("frames", "holder"),
    [
        ([], "<native ?: ?>"),
        ([("libc.so.6", "getaddrinfo")], "<native libc: getaddrinfo>"),
        ([("libx.so.1", ""), ("libx.so.1", "xmalloc"), ("libx.so.1", "x_open")], "<native libx: x_open>"),
        (
            [
                ("libstdc++.so.6", "std::string::reserve(unsigned long)"),
                ("ops.so", "void std::vector<int>::_M_realloc_insert<int>(int&&)"),
                ("ops.so", "Mine::Mine[abi:cxx11](int)"),
                ("libtensorflow_cc.so.2", "tensorflow::KernelAndDeviceOp::Init()"),
            ],
            "<native ops: Mine::Mine>",
        ),
    ],
)
def test_native_holders_skip_generic_frames(frames, holder):
    assert cause_of(Site(tuple(Frame(*frame) for frame in frames), "", "", False)).holder == holder
