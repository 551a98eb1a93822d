"""The exact text for each common holder, and the clean twin of each."""

import atexit
import functools
import gc
import pickle
import re
import sys
import threading
import weakref
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from leakcheck import LeakError, assert_no_new_tensors, census, why_alive
from support.verdicts import failure, verdict


def tensor():
    return tf.random.normal([64, 64])


def lines(function, **options):
    """A retained size depends on the versions of Python and TensorFlow, so it is given as N."""
    text = str(failure(function, **options)).replace(__name__, "here")
    return re.sub(r"(about )?[\d.]+ \w+ retained", "N retained", text).splitlines()


def test_a_list_of_losses(app):
    app.HISTORY = []

    def test_train():
        app.HISTORY.extend({"loss": tensor()} for _ in range(3))

    with pytest.raises(LeakError) as caught:
        assert_no_new_tensors(test_train)()
    assert caught.exconly().splitlines() == [
        "leakcheck.LeakError: test_train left 3 tensors alive (48.0 KiB on CPU:0)",
        "",
        "leak f8f6d3ff: 3 tensors, 48.0 KiB",
        "  app.HISTORY                list of 3  <- grew",
        "    [2]                      dict",
        "      ['loss']               EagerTensor float32[64,64] on CPU:0",
        "  Keep only the number that you need, such as float(tf.reduce_mean(loss)), or remove it after use. "
        'To accept this: ignore="app.HISTORY*"',
    ]
    (finding,) = caught.value.report.findings
    assert (finding.kind, finding.count, finding.nbytes, finding.holder) == ("leak", 3, 49152, "app.HISTORY")
    assert finding.chain.line == "app.HISTORY[2]['loss']"
    assert isinstance(caught.value, AssertionError)
    assert pickle.loads(pickle.dumps(caught.value)).report == caught.value.report
    assert verdict(lambda: app.HISTORY.append({"loss": tensor().numpy()})) == "clean"


def test_lru_cache_on_a_method(app):
    class Encoder:
        def __init__(self):
            self.table = tf.Variable(tensor())

        @functools.lru_cache  # noqa: B019
        def rows(self):
            return 64

    app.Encoder = Encoder
    assert lines(lambda: Encoder().rows())[2:] == [
        "leak 6ac5a698: 1 variable, N retained",
        "  app.Encoder                class Encoder",
        "    .rows                    _lru_cache_wrapper  <- grew",
        "      .<cache>               tuple",
        "        [0]                  Encoder",
        "          .table             ResourceVariable float32[64,64] on CPU:0",
        "  lru_cache on a method keeps every self, and every result. Use functools.cached_property or a cache on "
        'the instance, or call cache_clear(). To accept this: ignore="app.Encoder.rows*"',
    ]
    assert verdict(lambda: (Encoder().rows(), Encoder.rows.cache_clear())) == "clean"


def test_a_stored_exception(app):
    def step(keep):
        batch = tensor()
        try:
            raise ValueError(batch.shape.rank)
        except ValueError as error:
            app.KEPT.append(keep(error))

    assert lines(lambda: step(lambda error: error))[2:] == [
        "leak 643afeec: 1 tensor, 16.0 KiB",
        "  app.KEPT                   list of 1  <- grew",
        "    [0]                      ValueError",
        "      .__traceback__         traceback",
        "        .tb_frame            frame of step()",
        "          .<local batch>     EagerTensor float32[64,64] on CPU:0",
        "  A stored exception keeps its traceback, and with it every local of those frames. Keep str(error), or "
        'call traceback.clear_frames(error.__traceback__). To accept this: ignore="app.KEPT*"',
    ]
    assert verdict(lambda: step(str)) == "clean"


def test_a_mock(app):
    app.SINK = mock.Mock(return_value=None)
    text = lines(lambda: app.SINK(tensor()))
    assert text[2:4] + text[-1:] == [
        "leak 269541bc: 1 tensor, 16.0 KiB",
        "  app.SINK                   Mock",
        "  A mock keeps the arguments of every call. Call reset_mock(), or make the mock inside the test. "
        'To accept this: ignore="app.SINK*"',
    ]
    assert verdict(lambda: (app.SINK(tensor()), app.SINK.reset_mock())) == "clean"


def test_a_thread():
    stop, threads = threading.Event(), []

    def prefetch(ready):
        batch = tensor()  # noqa: F841
        ready.set()
        stop.wait()

    def start():
        ready = threading.Event()
        threads.append(threading.Thread(target=prefetch, args=(ready,), name="loader"))
        threads[-1].start()
        ready.wait()

    try:
        assert [" ".join(line.split()) for line in lines(start)[3:6]] == [
            "here.prefetch() frame of prefetch(), running in thread 'loader'",
            ".<local batch> EagerTensor float32[64,64] on CPU:0",
            "A running thread keeps its locals. Stop and join it before the test ends. "
            'To accept this: ignore="here.prefetch().<local batch>*"',
        ]
    finally:
        stop.set()
    assert verdict(lambda: (start(), threads[-1].join())) == "clean"


def test_retracing(app):
    app.pool = tf.function(lambda x: tf.reduce_max(x))
    assert lines(lambda: [float(app.pool(tf.ones([n]))) for n in (1, 2, 3)])[2:] == [
        "leak 7ca553dc: 3 graphs, N retained",
        "  app.pool                   tf.function",
        "  Traced for (float32[1])",
        "  Traced for (float32[2])",
        "  Traced for (float32[3])",
        "  It was traced 3 times, and keeps every trace. Give it an input_signature or reduce_retracing=True, and "
        'pass it tensors, not Python values. To accept this: ignore="app.pool*"',
    ]
    app.pool = tf.function(lambda x: tf.reduce_max(x), input_signature=[tf.TensorSpec([None])])
    assert verdict(lambda: [float(app.pool(tf.ones([n]))) for n in (1, 2, 3)]) == "clean"


def test_an_unclosed_session():
    def start():
        with tf.Graph().as_default():
            tf.compat.v1.InteractiveSession()

    try:
        assert [" ".join(line.split()) for line in lines(start)] == [
            "start left 1 graph alive (N retained)",
            "",
            "leak ad64a8de: 1 graph, N retained",
            "tensorflow.python.framework.stack._default_session_stack DefaultStack",
            ".stack list of 1 <- grew",
            "[0] InteractiveSession",
            "The session is still open, and keeps its graph. Close it, or open it in a `with` statement. "
            'To accept this: ignore="tensorflow.python.framework.stack._default_session_stack.stack*"',
            "",
            "state 50a2405b",
            "tf.compat.v1.get_default_session",
            "A session was left as the default. Close the session.",
        ]
    finally:
        tf.compat.v1.get_default_session().close()
    assert verdict(lambda: (start(), tf.compat.v1.get_default_session().close())) == "clean"


def test_a_persistent_tape(app):
    weights = tf.Variable(tensor())

    def step(tape):
        with tape:
            tf.tanh(weights @ tensor())

    app.TAPE = tf.GradientTape(persistent=True)
    assert lines(lambda: step(app.TAPE))[3:] == [
        "  app.TAPE                      GradientTape",
        "    .<recorded in native code>  EagerTensor float32[64,64] on CPU:0",
        "  A GradientTape keeps every tensor that it recorded. Make a new tape for each step, or call tape.reset() "
        'inside its `with` block. To accept this: ignore="app.TAPE*"',
    ]
    assert verdict(lambda: step(tf.GradientTape(persistent=True))) == "clean"

    def returns_its_tape():
        step(tape := tf.GradientTape(persistent=True))
        return tape

    assert verdict(returns_its_tape) == "clean"


def test_an_atexit_callback():
    class Averager:
        def __init__(self):
            self.shadow = tf.Variable(tensor())
            atexit.register(self.flush)

        def flush(self):
            pass

    (finding,) = failure(lambda: Averager() and None).findings
    assert finding.chain.line.endswith(".shadow")
    assert "native" in finding.holder
    assert "atexit" in finding.hint
    assert verdict(lambda: atexit.unregister(Averager().flush)) == "clean"


def test_a_cycle_through_an_object_array():
    def link(container):
        container[0] = {"me": container, "value": tensor()}

    (finding,) = failure(lambda: link(np.empty(1, dtype=object))).findings
    assert finding.chain.line == "<uncollectable ndarray>[0]['value']"
    assert "never frees a cycle" in finding.hint
    assert verdict(lambda: link([None])) == "clean"


def test_a_second_holder_is_named_but_an_alias_is_not(app):
    app.ALIAS, app.BEST = app.KEPT, {}

    def keep_twice():
        app.KEPT.append(tensor())
        app.BEST["epoch"] = {"weights": app.KEPT[-1]}

    (finding,) = failure(keep_twice).findings
    assert (finding.holder, finding.nbytes) == ("app.KEPT", 16384)
    assert finding.notes == ("Also held by app.BEST['epoch']['weights']",)
    assert failure(lambda: app.KEPT.extend([tensor()] * 2)).findings[0].notes == ()


def test_values_never_show_and_keys_stay_text(app):
    app.TABLE = {}
    text = str(failure(lambda: app.TABLE.update({"\x1b[31m\n": tf.constant([31337.5, 1.0])})))
    assert "['\\x1b[31m\\n']" in text
    assert "\x1b" not in text
    assert "31337" not in text


@pytest.mark.slow
def test_the_text_is_bounded(app):
    def leak():
        app.KEPT.extend(tf.constant([n]) for n in range(100_000))
        for n in range(300):
            setattr(app, f"holder{n}", {"k" * 10_000: tf.constant([n])})

    report = failure(leak)
    assert (len(report.findings), report.findings[0].count) == (301, 100_000)
    assert len(str(report)) < 10_000
    assert "... and 281 more findings" in str(report)


def test_creation_sites(app):
    def leak():
        app.KEPT.append(tf.nn.relu(tf.ones([3])))
        app.KEPT.append(tf.Variable(1.0))

    line = leak.__code__.co_firstlineno
    sites = failure(leak, creation_sites=True).findings[0].sites
    assert sorted(site.rpartition("test_messages.py:")[2] for site, _ in sites) == [
        str(line + 1),
        str(line + 2),
    ]
    assert failure(leak).findings[0].sites == ()
    assert not vars(tf.ones([3]))


def test_census_and_why_alive(app):
    app.KEPT += [tf.zeros([512, 512]), tf.Variable(tensor())]
    garbage = [tf.zeros([2048, 2048])]
    garbage.append(garbage)
    del garbage
    report = census()
    assert str(report).startswith("this process has ")
    (own,) = (part for part in str(report).split("\n\n") if part.startswith("live 643afeec"))
    assert own.splitlines()[:3] == [
        "live 643afeec: 1 tensor, 1 variable, 1.0 MiB retained",
        "  app.KEPT                   list of 2",
        "    [0]                      EagerTensor float32[512,512] on CPU:0",
    ]
    assert str(why_alive(app.KEPT[1])).splitlines() == [
        "app.KEPT                   list",
        "  [1]                      ResourceVariable float32[64,64] on CPU:0",
    ]


def test_a_census_goes_on_into_libraries_for_what_the_program_does_not_hold(monkeypatch):
    monkeypatch.setattr(pickle, "far", {"key": tf.zeros([3])}, raising=False)
    assert "pickle.far['key']" in [finding.chain.line for finding in census().findings]


class Trainer:
    def __init__(self):
        self.callback = self.step

    def step(self):
        x = tf.ones([1234])
        with tf.GradientTape(persistent=True) as self.tape:
            self.tape.watch(x)
            return weakref.ref(tf.exp(x))


def test_a_tape_that_only_old_garbage_holds_is_no_leak(app):
    app.KEPT += [Trainer(), Trainer()]
    assert verdict(lambda: app.KEPT.pop().step()) == "clean"
    assert failure(lambda: app.KEPT[0].step()).findings[0].holder == "app.KEPT"


def test_the_census_and_why_alive_name_a_live_tape_and_leave_out_a_dead_one(app):
    app.KEPT += [Trainer(), Trainer()]
    references = [trainer.step() for trainer in app.KEPT]
    gc.collect()
    del app.KEPT[1]
    chains = [finding.chain.line for finding in census().findings if "[1234]" in finding.chain[-1].target]
    assert chains == ["app.KEPT[0].tape.<recorded in native code>"]
    if sys.version_info >= (3, 11):  # before, the argument itself looks like a reference from native code
        chain = why_alive(references[0]())
        assert chain.line == chains[0]


def test_a_census_inside_a_tf_function_is_not_converted(caplog):
    reports = []
    tf.function(lambda: reports.append(census()))()
    assert reports[0].findings and "AutoGraph" not in caplog.text
