"""Each gives the right verdict or NotMeasuredWarning, and leaves the process as it was."""

import asyncio
import bdb
import gc
import importlib
import inspect
import itertools
import signal
import sys
import threading
import time
import weakref

import keras
import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from leakcheck import LeakError, NotMeasuredWarning, assert_no_new_tensors, why_alive
from leakcheck.engine.check import one_run
from leakcheck.engine.tensors import survivors
from leakcheck.engine.tensors.near_search import NearSearch
from leakcheck.heap import _native, collector, safe_read
from leakcheck.heap.search import Scope
from leakcheck.tf import private
from support.verdicts import failure, holders, verdict


def process_state():
    graph = ops._default_graph_stack._global_default_graph
    settings = gc.callbacks[:], gc.isenabled(), gc.get_debug(), gc.get_threshold()
    return settings, id(graph), importlib._bootstrap._load_unlocked


@pytest.fixture(autouse=True)
def _restores_everything():
    tf.compat.v1.get_default_graph()
    before = process_state()
    yield
    assert process_state() == before


@pytest.fixture
def both(app):
    """Returns the verdicts on a clean test and on its leaking twin, each of which also calls `action`."""

    def test(keep, action):
        ring = [tf.ones([2])]
        ring.append(ring)
        keep(ring)
        action()

    return lambda action=int: [verdict(lambda k=keep: test(k, action)) for keep in (id, app.KEPT.append)]


def test_a_disabled_collector(both):
    gc.disable()
    try:
        assert both() == ["clean", "leak"]
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_a_frozen_heap(both):
    gc.freeze()
    try:
        assert both() == ["clean", "leak"]
        assert both(gc.freeze) == ["unmeasured"] * 2
        report = failure(gc.unfreeze, fail_on="unmeasured")
        assert "gc.freeze() or gc.unfreeze() ran during the check" in str(report)
    finally:
        gc.unfreeze()


def test_full_collections_and_saved_garbage(both):
    assert both(gc.collect) == ["clean", "leak"]
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert both(gc.collect) == ["clean", "leak"]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_debugger(both):
    class Stepper(bdb.Bdb):
        def user_line(self, frame):
            len(frame.f_locals)

    debugger, previous = Stepper(), sys.gettrace()
    try:
        assert debugger.runcall(both) == ["clean", "leak"]
    finally:
        sys.settrace(previous)


def test_nested_checks(app):
    def outer():
        assert verdict(lambda: tf.ones([2])) == "clean"
        assert holders(failure(lambda: app.KEPT.append(tf.ones([2])))) == ["app.KEPT"]
        app.MORE = tf.ones([2])

    assert holders(failure(outer)) == ["app.KEPT", "app.MORE"]


def test_a_busy_thread_is_not_the_tests_leak(app, both):
    stop = threading.Event()

    def work():
        while not stop.is_set():
            ring = [tf.ones([2]) + 1]
            ring.append(ring)
            app.LATEST = ring[0] * 2

    thread = threading.Thread(target=work)
    thread.start()
    try:
        assert both(lambda: time.sleep(0.01)) == ["clean", "leak"]
    finally:
        stop.set()
        thread.join()


def test_tf_data_workers_that_call_python(both):
    source = tf.data.Dataset.range(10**9).map(lambda n: tf.py_function(lambda x: x + 1, [n], tf.int64), -1)
    iterator = iter(source.prefetch(64))
    assert both(lambda: [int(next(iterator)) for _ in range(64)]) == ["clean", "leak"]


def test_checks_that_overlap_in_threads_blame_nobody(app):
    both_open, both_done, verdicts = threading.Barrier(2), threading.Barrier(2), []

    def test(keep):
        both_open.wait()
        keep(tf.ones([2]))
        both_done.wait()

    def run(keep):
        try:
            assert_no_new_tensors(fail_on="leak,unmeasured")(test)(keep)
        except LeakError as error:
            verdicts.append((error.report.findings, "another thread" in str(error)))

    threads = [threading.Thread(target=run, args=(keep,)) for keep in (id, app.KEPT.append)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert verdicts == [((), True)] * 2


def test_checks_that_overlap_in_tasks_blame_nobody():
    @assert_no_new_tensors
    async def test(naps):
        local = tf.ones([2])
        for _ in range(naps):
            await asyncio.sleep(0)
        return local.shape.rank

    async def main():
        return await asyncio.gather(test(1), test(3))

    with pytest.warns(NotMeasuredWarning, match="another thread or task"):
        assert asyncio.run(main()) == [1, 1]


@pytest.mark.parametrize(
    ("error", "reason"), [(MemoryError, "out of memory"), (KeyError, "failed with KeyError")]
)
def test_a_search_that_fails_is_no_verdict(app, monkeypatch, error, reason):
    def fails(*args, **kwargs):
        raise error

    monkeypatch.setattr(_native, "search", fails)
    with pytest.warns(NotMeasuredWarning, match=reason):
        assert_no_new_tensors(lambda: app.KEPT.append(tf.ones([2])))()


def test_a_failure_keeps_nothing_alive(app):
    with pytest.raises(LeakError) as caught:
        assert_no_new_tensors(lambda: app.KEPT.append(tf.ones([2])))()
    reference = weakref.ref(app.KEPT.pop())
    assert reference() is None
    assert caught.value.report.findings


@pytest.mark.skipif(collector.scanner() == "census", reason="it would take an hour")
def test_ten_thousand_checks_leave_nothing():
    returns, drops = assert_no_new_tensors(lambda: [tf.constant([1.0])]), assert_no_new_tensors(int)

    def level(checks):
        for index in range(checks):
            drops() if index % 10 else returns()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # it keeps the names looked up
        gc.collect()
        return sys.getallocatedblocks()

    before = level(12_000)  # Python 3.10 gives a function a cache of its own at the 1,024th call
    assert level(10_000) - before < 100


@pytest.mark.skipif(collector.scanner() == "census", reason="a census has no local search")
def test_exempt_and_library_survivors_need_no_search_of_the_heap(monkeypatch):
    def traced_swish():
        tf.function(tf.nn.silu)(tf.ones([2]))

    traced_swish()
    monkeypatch.delattr(survivors.Survivors, "_judge_whole_heap")
    assert verdict(lambda: {"model": keras.layers.Dense(2)(tf.ones([1, 2]))}) == "clean"
    assert verdict(traced_swish) == "library"


def test_every_private_name_exists():
    for name in private.NAMES:
        assert private.need(name) is not None
    for names in private.KERAS_TYPES.values():
        assert safe_read.loaded_types(*names)
    function = tf.function(lambda: 1)
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    with strategy.scope():
        mirrored = tf.Variable(1.0)
    graph = (private.GRAPH_KEY, private.GRAPH_COLLECTIONS, private.GRAPH_STRATEGIES, *private.GRAPH_CREATORS)
    for owner, names in [
        (context.context(), (private.CLEAR_CACHES, private.SET_DEVICE, private.PHYSICAL_DEVICES)),
        (context.context(), (private.PLUGGABLE_DEVICES, private.CONTEXT_HANDLE, private.CONTEXT_ID)),
        (context.context(), (private.CONTEXT_STARTED, private.RESET_PEAK)),
        (tf.device("CPU:0"), (private.SCOPE_ENTRIES,)),
        (private.need("graph_stack"), (private.GLOBAL_GRAPH,)),
        (tf.Graph(), graph),
        (tf.ones([1]), (private.TENSOR_SHAPE, private.TENSOR_VIEW, *private.TENSOR_HIDDEN)),
        (tf.Variable(1.0), (private.VARIABLE_HANDLE,)),
        (mirrored, (private.VARIABLE_COMPONENTS,)),
        (keras.Variable(1.0), (private.KERAS_VALUE,)),
        (function, (private.FUNCTION_CACHE,)),
        (tf.GradientTape(), (private.NATIVE_TAPE, private.TAPE_RECORDING)),
        (sys.modules[private.KERAS_STATE], (private.KERAS_TRACKER,)),
    ]:
        assert [name for name in names if not hasattr(owner, name)] == []


def test_a_missing_private_name_is_a_warning_that_names_it(monkeypatch):
    monkeypatch.setattr(private, "CLEAR_CACHES", "_renamed")
    with pytest.warns(
        NotMeasuredWarning, match=r"TensorFlow 2\.\d+.* has no Context\._renamed.*upgrade leakcheck"
    ):
        assert_no_new_tensors(lambda: tf.ones([2]))()


def test_no_collection_starts_inside_the_search(app):
    """Traversing a tensor for the first time can allocate its __dict__."""
    threshold, collections = gc.get_threshold(), gc.get_stats()[0]["collections"]
    gc.disable()
    app.KEPT += [tf.constant([n]) for n in range(2000)]
    gc.freeze()  # so that no collection before the search traverses them
    gc.set_threshold(2, 10**6, 10**6)
    gc.enable()
    try:
        why_alive([])
    finally:
        gc.set_threshold(*threshold)
        gc.unfreeze()
    assert gc.get_stats()[0]["collections"] - collections < 500


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no interval timer")
def test_ctrl_c_while_native_code_searches(app, monkeypatch):
    search = _native.search

    def interrupted(scope, *args, **kwargs):
        signal.setitimer(signal.ITIMER_REAL, 0.002 * (scope == Scope.WHOLE))
        return search(scope, *args, **kwargs)

    monkeypatch.setattr(_native, "search", interrupted)
    monkeypatch.setattr(NearSearch, "first", lambda *args, **kwargs: None)  # it would be over too soon
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            assert_no_new_tensors(lambda: app.KEPT.append(tf.ones([2])))()
    finally:
        signal.signal(signal.SIGALRM, handler)
    monkeypatch.undo()
    assert verdict(lambda: app.KEPT.append(tf.ones([2]))) == "leak"


@pytest.mark.parametrize("options", [{}, {"warmup": 1}])
def test_ctrl_c_at_any_call_of_a_check(options):
    def interrupt(frame, event, argument):
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            return  # Python drops what is raised while it closes one
        if frame.f_globals["__name__"].startswith("leakcheck.") and next(events) == moment:
            raise KeyboardInterrupt

    checked = assert_no_new_tensors(**options)(lambda: None)
    tf.compat.v1.get_default_graph()
    checked()
    before = process_state()
    for moment in itertools.count():
        events = itertools.count()
        sys.setprofile(interrupt)
        try:
            checked()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert (process_state(), one_run._open) == (before, []), moment
    assert moment > 50
