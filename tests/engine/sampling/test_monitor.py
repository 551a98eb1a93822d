import collections
import gc
import importlib.util
import warnings
import weakref

import pytest

import leakcheck
from leakcheck import unpatched
from leakcheck.engine.holders.snapshot import Snapshot
from leakcheck.reports.model import Rate

KEPT = []


@pytest.fixture
def tf():
    import tensorflow

    yield tensorflow
    KEPT.clear()


def run(step, count=60, **options):
    monitor = leakcheck.Monitor(**options)
    for _ in range(count):
        step()
        monitor.step()
    return monitor


def test_steady_growth_fails_with_its_rate_and_a_buffer_does_not(tf):
    replay = collections.deque(maxlen=25)

    def step():
        KEPT.append(tf.ones([16, 16]) * 2)
        replay.append(tf.ones([64, 64]) * 2)

    with pytest.raises(leakcheck.LeakError, match=r"Grows by 1 object, 1\.0 KiB per step") as caught:
        run(step).check()
    leak, buffer = caught.value.report.findings
    assert (leak.kind, leak.holder, leak.count) == ("leak", f"{__name__}.KEPT", 60)
    assert leak.rate == Rate("step", 1, 1024)
    assert (buffer.kind, buffer.count) == ("live", 25)
    assert "stopped growing" in buffer.notes[0]
    trends = {series.fingerprint: series.trend for series in caught.value.report.series}
    assert (trends[leak.fingerprint], trends[buffer.fingerprint]) == ("growing", "plateau")


def test_the_warm_up_temporaries_and_garbage_are_no_findings(tf):
    with warnings.catch_warnings(), leakcheck.Monitor(warmup=20) as monitor:
        warnings.simplefilter("error")
        for step in range(50):
            cycle = [tf.ones([4]) * 2]
            cycle.append(cycle)
            if step < 20:
                KEPT.append(tf.ones([4]) * 2)
            monitor.step()
    assert monitor.report().findings == ()


def test_the_chain_leads_into_an_old_model_to_what_is_added(tf):
    model = tf.Module()
    model.parts = {"weights": tf.Variable(tf.ones([256, 256])), "outputs": []}
    KEPT.append(model)
    (leak,) = run(lambda: model.parts["outputs"].append(tf.ones([4]) * 2), 20).report().failures
    assert "['outputs']" in leak.chain.line and leak.chain[-1].target.startswith("EagerTensor float32[4]")


def test_a_graph_that_gains_ops_is_a_leak(tf):
    KEPT.append(tf.Graph())

    def step():
        with KEPT[0].as_default():
            tf.constant(1)

    (leak,) = run(step, 20).report().failures
    assert (leak.rate.count, leak.notes) == (1, ("It has 20 ops.",))
    assert "graph.finalize()" in leak.hint


def test_ignore_and_creation_sites(tf):
    from leakcheck.tf import sites

    with leakcheck.Monitor(ignore="*.KEPT*", creation_sites=True) as monitor:
        for _ in range(12):
            KEPT.append(tf.ones([4]) * 2)
            monitor.step()
    ((site, count),) = monitor.report().excused[0].sites
    assert ("test_monitor.py:" in site, count, sites.records_sites()) == (True, 12, False)


def test_too_few_steps_warn_and_the_loop_may_go_on(tf):
    monitor = run(lambda: KEPT.append(tf.ones([4]) * 2), 6)
    with pytest.warns(leakcheck.NotMeasuredWarning, match=r"Call step\(\) at least 11 times"):
        monitor.check()
    for _ in range(5):
        KEPT.append(tf.ones([4]) * 2)
        monitor.step()
    assert monitor.report().failed


def test_it_keeps_nothing_alive_and_its_samples_thin_out(tf):
    tensor = tf.ones([4]) * 2
    alive = weakref.ref(tensor)
    gc.disable()
    try:
        monitor = run(lambda: None, 100_000)
        points = monitor.report().series[0].points
        del tensor
        assert alive() is None
    finally:
        gc.enable()
    assert len(points) < 40


def test_a_failure_of_its_own_does_not_reach_the_loop_and_does_not_pass(tf, monkeypatch):
    monkeypatch.setattr(Snapshot, "holdings", lambda *arguments: 1 / 0)
    assert "ZeroDivisionError" in run(lambda: None, 6).report().unmeasured[0].reason


def test_the_loops_own_exception_passes_through():
    with pytest.raises(KeyError), leakcheck.Monitor():
        raise KeyError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warmup": -1}, "steps and cannot be -1"),
        ({"warm_up": 2}, "Did you mean 'warmup'"),
        ({"fail_on": "leaks"}, "Did you mean 'leak'"),
        ({"name": 3}, "a name"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        leakcheck.Monitor(**options)


FIT = """
import numpy as np, leakcheck, {package} as keras
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
model.compile("adam", "mse")

class Recorder(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.biases = []
    def on_train_batch_end(self, batch, logs=None):
        self.biases.append(self.model.layers[0].bias + 0)

for extra in (list, lambda: [Recorder()]):
    monitor = leakcheck.Monitor()
    callbacks = lambda: [*extra(), monitor.keras_callback()]
    model.fit(np.ones((40, 4)), np.ones((40, 4)), batch_size=4, epochs=3, verbose=0, callbacks=callbacks())
    report = monitor.report()
    print(monitor.steps, report.unmeasured, ["biases" in f.chain.line for f in report.failures])
"""


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_the_keras_callback(python, package):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    result = python("-c", FIT.format(package=package))
    assert result.stdout.splitlines() == ["30 () []", "30 () [True]"], result.stderr
    assert result.stderr.count("Grows by 1 object, 16 B per step") == 1


def run_late(tf, start, stop=1000):
    steps = iter(range(1000))
    return run(lambda: start <= next(steps) < stop and KEPT.append(tf.ones([4]) * 2), 1000).report()


@pytest.mark.parametrize("start", [400, 600])
def test_a_leak_that_starts_late_fails(tf, start):
    assert [leak.rate.count for leak in run_late(tf, start).failures] == [1]


def test_a_rise_too_late_to_judge_is_no_plateau(tf, monkeypatch):
    monkeypatch.setattr(unpatched.time, "perf_counter", lambda: 0.0)  # no time to spare for extra samples
    report = run_late(tf, 900)
    assert not report.failed
    assert "still rising at the end" in report.unmeasured[0].reason
    assert "plateau" not in {series.trend for series in report.series if series.unit == "objects"}


def test_a_buffer_that_starts_late_and_fills_passes(tf):
    report = run_late(tf, 400, 550)
    assert (report.failed, report.unmeasured) == (False, ())


def test_a_larger_local_model_in_each_trial_is_no_leak_but_a_swelling_local_tensor_is(tf):
    def trial(size):
        model = tf.Module()
        model.weights = tf.Variable(tf.ones([size, 256]))
        monitor.step()

    monitor, log = leakcheck.Monitor(warmup=0), tf.ones([0])
    for size in range(1, 13):
        log = tf.concat([log, tf.ones([1024])], 0)
        trial(size)
    assert [leak.chain[-1].edge for leak in monitor.report().failures] == [".<local log>"]


def test_a_local_list_is_one_holder_whatever_function_is_running(tf):
    def train(outputs):
        monitor.step()

    monitor, state = leakcheck.Monitor(warmup=0), {"epoch": {"losses": []}}
    for step in range(12):
        state["epoch"]["losses"].append(tf.ones([4]) * 2)
        train(state["epoch"]["losses"]) if step in (2, 7) else monitor.step()
    (leak,) = monitor.report().failures
    assert (leak.count, leak.rate.count) == (12, 1)
    assert leak.hint.startswith("Keep only the number")


def test_a_step_inside_a_tf_function_is_explained(tf):
    monitor = leakcheck.Monitor()
    traced = tf.function(lambda: monitor.step())
    for _ in range(20):
        traced()
    assert "only during tracing" in monitor.report().unmeasured[0].reason


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_the_monitor_itself_is_no_callback(package):
    keras = pytest.importorskip(package)
    with pytest.raises(AttributeError, match=r"pass callbacks=\[monitor.keras_callback\(\)\]"):
        keras.callbacks.CallbackList([leakcheck.Monitor()], model=keras.Sequential()).on_train_begin()
