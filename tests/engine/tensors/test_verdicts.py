"""What counts as a survivor, and the kind that each holder gives."""

import functools
import gc
import itertools
import sys
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from leakcheck import LeakError, LibraryLeakWarning, assert_no_new_tensors, register_holder
from leakcheck.heap import collector, safe_read
from leakcheck.heap import holder_table as table
from leakcheck.tf import known_holders
from support.verdicts import failure, holders, verdict

DATA = np.ones((4, 8), "float32")


def symbolic():
    with tf.Graph().as_default():
        return tf.constant(1.0) + 1


def model(library=keras, activation=None):
    return library.Sequential([library.Input((8,)), library.layers.Dense(8, activation)])


def legacy_model():
    return model(pytest.importorskip("tf_keras"))


THINGS = {
    "eager": (lambda: tf.ones([4], tf.float64), {"tensor": 1}, 32),
    "symbolic": (symbolic, {"tensor": 1, "graph": 1}, 0),
    "graph": (tf.Graph, {"graph": 1}, 0),
    "variable": (lambda: tf.Variable([1.0, 2.0]), {"variable": 1}, 8),
    "keras variable": (lambda: keras.Variable(DATA), {"variable": 1}, 128),
    "keras model": (model, {"variable": 2}, 288),
    "tf_keras model": (legacy_model, None, None),
    "ragged": (
        lambda: tf.RaggedTensor.from_row_splits([1, 2, 3], [0, 1, 3], validate=False),
        {"tensor": 2},
        36,
    ),
    "sparse": (lambda: tf.SparseTensor([[0]], [1.0], [4]), {"tensor": 3}, 20),
    "string": (lambda: tf.constant(["a", "b"]), {"tensor": 1}, 0),
    "shared buffer": (lambda: [x := tf.random.normal([8, 8]), tf.reshape(x, [64])], {"tensor": 2}, 256),
}


@pytest.mark.parametrize("name", THINGS)
def test_a_kept_thing_is_one_finding_and_a_dropped_one_is_clean(app, name):
    make, objects, nbytes = THINGS[name]
    assert verdict(lambda: make() is None) == "clean"
    (finding,) = failure(lambda: app.KEPT.append(make())).failures
    assert finding.holder == "app.KEPT"
    assert len(finding.chain) == 2 + (name == "shared buffer")
    if objects is not None:
        assert (dict(finding.objects), finding.nbytes) == (objects, nbytes)


def test_a_tensor_that_replaces_another_is_seen(app):
    app.LAST = tf.ones([2])

    def replace():
        app.LAST = None
        app.LAST = tf.ones([2])

    assert holders(failure(replace)) == ["app.LAST"]


def test_a_shape_counts_only_with_a_reference_unaccounted_for(app):
    old = tf.ones([2, 3])
    assert (
        verdict(lambda: app.KEPT.extend([tf.TensorShape([2]), tf.compat.v1.Dimension(3), old.shape]))
        == "clean"
    )


def test_caches_of_scalars_and_zeros_are_cleared():
    def step():
        x = tf.ones([4]) * 1.2345
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.split(x, 2)[0]
        tape.gradient(y, x)

    assert verdict(step) == "clean"


def test_clean_tests_and_plain_leaks_need_no_full_collection(app, full_collections):
    def cycle():
        ring = [tf.ones([2])]
        ring.append(ring)
        gc.collect(1)

    assert [verdict(cycle), verdict(lambda: tf.ones([2]))] == ["clean", "clean"]
    assert verdict(lambda: app.KEPT.append(tf.ones([2]))) == "leak"
    assert full_collections() == 0 or collector.scanner() == "census"


class Node:
    def __init__(self):
        self.me = self


def test_old_garbage_that_holds_a_new_tensor_is_collected(app):
    app.NODE = Node()

    def abandon():
        app.NODE.value = tf.ones([2])
        del app.NODE

    assert verdict(abandon) == "clean"


def test_a_table_that_an_old_key_would_empty_is_no_holder(app):
    app.NODE, app.SLOTS = Node(), weakref.WeakKeyDictionary()
    inner = app.NODE.inner = Node()
    weakref.finalize(app.NODE, id, inner)  # so that freeing `inner` takes a second collection
    del inner

    def abandon():
        app.SLOTS[app.NODE.inner] = tf.ones([2])
        del app.NODE

    assert verdict(abandon) == "clean"
    app.NODE = Node()
    assert verdict(lambda: app.SLOTS.update({app.NODE: tf.ones([2])})) == "leak"


def traced_custom_gradient():
    tf.function(lambda x: tf.nn.silu(x))(tf.ones([2]))


def py_function_under_tape():
    with tf.GradientTape() as tape:
        tape.watch(x := tf.ones([2]))
        tf.py_function(tf.exp, [x], tf.float32)


@pytest.mark.parametrize(
    ("trigger", "holder"),
    [(traced_custom_gradient, "gradient_registry"), (py_function_under_tape, "tape_cache")],
)
def test_a_library_holder_warns_and_can_be_made_to_fail(trigger, holder):
    with pytest.warns(LibraryLeakWarning, match=holder) as caught:
        assert_no_new_tensors(trigger)()
    assert [w.filename for w in caught if w.category is LibraryLeakWarning] == [__file__]
    (finding,) = failure(trigger, fail_on="library").findings
    assert (finding.kind, finding.holder.rpartition(".")[2]) == ("library", holder)


def test_the_way_out_for_swish_works():
    assert verdict(lambda: tf.function(lambda x: x * tf.sigmoid(x))(tf.ones([2])) is None) == "clean"


def test_a_known_holder_does_not_hide_the_users_own(app):
    def both():
        with tf.GradientTape() as tape:
            tape.watch(x := tf.ones([2]))
            tf.py_function(tf.exp, [x], tf.float32)
        app.KEPT.append([[[[[[x]]]]]])

    assert holders(failure(both)) == ["app.KEPT"]


def test_the_default_graph_holds_only_without_a_fresh_one():
    def call():
        offset = tf.ones([2])
        tf.py_function(lambda: offset, [], tf.float32)

    assert [verdict(call), verdict(call, fresh_graph=False)] == ["clean", "library"]
    tf.compat.v1.reset_default_graph()


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: functools.wraps(f)(lambda x: f(x))], ids=["bare", "wrapped"]
)
def test_one_trace_is_first_use_and_another_after_a_warmup_is_a_leak(app, reports, wrap):
    app.step, sizes = wrap(tf.function(lambda x: x + 1)), itertools.count(1)

    def call():
        app.step(tf.ones([next(sizes)]))

    assert (verdict(call), reports.kinds) == ("clean", ["first-use"])
    assert holders(failure(call, warmup=1)) == ["app.step"]
    assert (verdict(lambda: app.step(tf.ones([1])) is None, warmup=1), reports.kinds) == ("clean", [])


def test_the_first_trace_of_a_method_and_its_gradient(app, reports):
    class ByteCounter(tf.Module):
        factor = tf.Variable(2.0)

        @tf.function
        def __call__(self, x):
            return x * self.factor

    def differentiate():
        with tf.GradientTape() as tape:
            y = app.scale(tf.ones([]))
        tape.gradient(y, ByteCounter.factor)

    app.scale = ByteCounter()
    assert (verdict(lambda: float(app.scale(tf.ones([])))), reports.kinds) == ("clean", ["first-use"])
    assert (verdict(differentiate), reports.kinds) == ("clean", ["first-use"])


def test_a_tensor_that_escapes_a_first_trace_is_a_leak(app):
    app.step = tf.function(lambda x: app.KEPT.append(x + 1), autograph=False)
    assert holders(failure(lambda: app.step(tf.ones([2])))) == ["app.KEPT"]


def test_a_new_function_is_no_first_use(app):
    def keep():
        app.KEPT.append(tf.function(lambda: tf.ones([2])))
        app.KEPT[-1]()

    (finding,) = failure(keep).findings
    assert finding.chain[-1] == ("[0]", "tf.function")


@pytest.mark.parametrize("make", [model, legacy_model])
def test_fitting_a_long_lived_model_is_first_use_and_a_new_one_is_clean(app, reports, make):
    def fit(target):
        target.fit(DATA, DATA, verbose=0)
        target.predict(DATA, verbose=0)

    def compiled():
        fresh = make()
        fresh.compile("adam", "mse", metrics=["mae"])
        return fresh

    app.MODEL = compiled()
    assert (verdict(lambda: fit(app.MODEL)), reports.kinds) == ("clean", ["first-use"])
    assert verdict(lambda: fit(compiled())) in ("clean", "library")
    # Before TensorFlow 2.22, the optimizer's all_reduce can register a gradient for good.
    known_to_grow = (
        set() if tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 22) else {"gradient_registry"}
    )
    assert {finding.holder.rpartition(".")[2] for finding in reports[-1].findings} <= known_to_grow


def test_an_optimizer_is_excused_its_slots_but_not_its_tensors(app):
    class Remembers(keras.optimizers.Adam):
        seen = None

    app.OPTIMIZER, weight = Remembers(), keras.Variable(DATA)
    assert verdict(lambda: app.OPTIMIZER.build([weight])) == "clean"
    assert verdict(lambda: setattr(app.OPTIMIZER, "seen", tf.ones([2]))) == "leak"


def test_what_an_import_makes_is_first_use_but_what_the_test_adds_is_not(
    write, tmp_path, monkeypatch, reports
):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("lazy_a", "lazy_b"):
        write(f"{name}.py", "import tensorflow as tf\nTABLE = [tf.ones([4])]")
    try:
        assert (verdict(lambda: __import__("lazy_a") and None), reports.kinds) == ("clean", ["first-use"])
        report = failure(lambda: __import__("lazy_b").TABLE.append(tf.ones([2])))
        assert [(f.kind, f.holder, f.nbytes) for f in report.findings] == [
            ("leak", "lazy_b.TABLE", 8),
            ("first-use", "import lazy_b", 16),
        ]
    finally:
        del sys.modules["lazy_a"], sys.modules["lazy_b"]


def test_ops_added_to_a_long_lived_graph(app):
    app.GRAPH = tf.Graph()

    def add():
        with app.GRAPH.as_default():
            tf.constant(1.0)

    (finding,) = failure(add).findings
    assert (finding.chain.line, "finalize()" in finding.hint) == ("app.GRAPH", True)
    with app.GRAPH.as_default():
        assert verdict(add) == "clean"


def test_a_project_can_add_rows(app, reports):
    class Cache:
        table = None

    app.Cache, app.CACHE = Cache, Cache()
    rows = [
        register_holder("app.KEPT", reason="It is a cache.", way_out="Clear it."),
        register_holder("app.Cache", kind="first-use", attributes="table"),
    ]
    try:
        with pytest.warns(LibraryLeakWarning, match="It is a cache. Clear it."):
            assert_no_new_tensors(lambda: app.KEPT.append(tf.ones([2])))()
        assert (verdict(lambda: setattr(app.CACHE, "table", tf.ones([2]))), reports.kinds) == (
            "clean",
            ["first-use"],
        )
        assert verdict(lambda: setattr(app.CACHE, "other", tf.ones([2]))) == "leak"
    finally:
        for row in rows:
            table.unregister_holder(row)
    with pytest.raises(ValueError, match="dotted name"):
        register_holder("KEPT")


def test_every_built_in_row_says_why_and_names_something_real():
    pytest.importorskip("tf_keras")
    keras.random.normal([1])
    for row in known_holders.BUILT_IN:
        assert row.reason
        assert row.versions
        assert row.way_out or row.kind == "first-use"
        assert safe_read.loaded(row.path) is not safe_read.MISSING or row.path.startswith(
            "tensorflow_probability"
        )


def test_ignore_takes_globs_and_fingerprints(app, reports):
    def leak():
        app.KEPT.append({"loss": tf.ones([2]), "logits": tf.ones([2])})

    fingerprint = failure(leak).findings[0].fingerprint
    assert failure(leak).findings[0].fingerprint == fingerprint
    for pattern in ("app.KEPT*", "app.KEPT", fingerprint, ["*['loss']", "app.KEPT[?]['logits']"]):
        assert verdict(leak, ignore=pattern) == "clean"
        assert [finding.count for finding in reports[-1].excused] == [2]
    assert failure(leak, ignore="*['loss']").findings[0].chain.line.endswith("['logits']")
    assert verdict(leak, ignore="app.KEP") == "leak"


def test_an_ignored_holder_does_not_hide_another(app):
    def leak():
        app.KEPT.append(record := {"x": tf.ones([2])})
        app.DEEPER = [[record]]

    assert holders(failure(leak, ignore="app.KEPT*")) == ["app.DEEPER"]
    assert verdict(leak, ignore=["app.KEPT*", "app.DEEPER*"]) == "clean"


def test_fail_on_and_warmup(app):
    calls = []

    def build_once():
        calls.append(1)
        app.KEPT[:1] = app.KEPT or [tf.ones([2])]

    assert (verdict(build_once, warmup=2), len(calls)) == ("clean", 3)
    assert verdict(lambda: app.KEPT.append(tf.ones([2])), warmup=1) == "leak"
    for nothing in ((), "none", {"library"}):
        assert verdict(lambda: app.KEPT.append(tf.ones([2])), fail_on=nothing) == "clean"


def test_code_outside_any_module_is_checked():
    scope = {"tf": tf, "__name__": "loose"}
    exec("KEPT = []\ndef leak(): KEPT.append(tf.ones([2]))", scope)
    with pytest.raises(LeakError, match=r"loose\.KEPT"):
        assert_no_new_tensors(scope.pop("leak"))()


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_the_latest_losses_of_a_long_lived_layer_do_not_grow(app, reports, library):
    app.LAYER = pytest.importorskip(library).layers.ActivityRegularization(l2=0.1)
    assert (verdict(lambda: app.LAYER(tf.ones([2, 2])) is None, warmup=1), reports.kinds) == (
        "clean",
        ["first-use"],
    )


def test_losses_that_pile_up_are_a_leak(app):
    app.LAYER = keras.layers.Layer()
    assert holders(failure(lambda: app.LAYER.add_loss(tf.ones([])), warmup=1)) == ["app.LAYER._losses"]


@pytest.mark.parametrize("warmup", [0, 1])
def test_saving_a_long_lived_checkpoint_and_adapting_again(app, tmp_path, warmup):
    app.CHECKPOINT, app.LAYER = tf.train.Checkpoint(step=tf.Variable(1)), keras.layers.Normalization()
    app.LAYER.adapt(DATA)
    assert verdict(lambda: app.CHECKPOINT.save(str(tmp_path / "step")), warmup=warmup) == "clean"
    assert verdict(lambda: app.LAYER.adapt(DATA), warmup=warmup) == "clean"


def test_lazily_built_weights_say_so(app):
    app.KEPT.append(keras.layers.Dense(2))
    assert "Build it earlier, or use warmup=1" in str(failure(lambda: app.KEPT[0](DATA) is None))


def test_a_tape_left_open_is_not_taken_for_another(app):
    app.TAPE, weight = tf.GradientTape(persistent=True), tf.Variable(1.0)
    with app.TAPE:
        weight * 2

    def leave_open():
        app.OPEN = tf.GradientTape().__enter__()
        tf.tanh(weight * 3)

    try:
        found = [(f.kind, f.holder) for f in failure(leave_open).findings]
    finally:
        app.OPEN.__exit__(None, None, None)
    assert found == [("leak", "app.OPEN"), ("state", "tf.GradientTape")]
