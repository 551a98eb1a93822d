"""Growth on the CPU's allocator: each kind of fault, with its clean twin."""

import gc
import itertools
import sys
import threading
import time
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import leakcheck
from leakcheck import LeakError, LibraryLeakWarning, NotMeasuredWarning, assert_no_device_growth
from support.allocations import Cycle, caught, counted, fragment_the_heap, full_collections, noise, strand
from support.own_runtime import both_readers, own_runtime

KEPT = []
STATE = {}
EMIT = print


def check(body):
    return assert_no_device_growth(devices="CPU:0")(body)


def table(anonymous):
    keys = tf.range(1024, dtype=tf.int64)
    initializer = tf.lookup.KeyValueTensorInitializer(keys, keys * 2)
    tf.lookup.StaticHashTable(initializer, -1, experimental_is_anonymous=anonymous).lookup(keys)


@own_runtime
def test_a_kept_tensor_is_named_with_its_holder():
    report = caught(check(lambda: KEPT.append(noise())))
    (finding,) = report.findings
    assert (finding.kind, finding.holder, finding.nbytes) == ("growth", "test_growth.KEPT", 16384)
    assert finding.chain.line == "test_growth.KEPT[1]"
    assert [(usage.device, usage.reader, usage.growth) for usage in report.devices] == [
        ("CPU:0", "exact", 16384)
    ]
    check(lambda: KEPT.append(float(noise()[0, 0])))()

    (finding,) = caught(check(lambda: KEPT.append(tf.Variable(noise())))).findings
    assert finding.objects == (("variable", 1),)


@own_runtime
def test_bytes_with_no_holder_are_given_with_sizes_and_causes():
    (finding,) = caught(check(lambda: table(anonymous=False))).findings
    assert not finding.chain
    assert "2 of 8.0 KiB" in finding.notes[0]
    assert "experimental_is_anonymous=True" in finding.hint
    check(lambda: table(anonymous=True))()

    queue = tf.queue.FIFOQueue(100, [tf.float32])
    assert caught(check(lambda: queue.enqueue([noise()]))).findings[0].nbytes == 16384
    check(lambda: (queue.enqueue([noise()]), queue.dequeue().shape))()


@own_runtime
def test_four_bytes_are_caught():
    fragment_the_heap()
    assert caught(check(lambda: strand(floats=1))).findings[0].nbytes == 4
    seen = tf.Variable(tf.range(3.0), shape=[None])
    for _ in range(3):
        assert caught(check(lambda: seen.assign(tf.concat([seen, [1.0]], 0)) is None)).findings[0].nbytes == 4


@own_runtime
def test_a_variable_that_grows_in_place_is_named():
    STATE["seen"] = seen = tf.Variable(noise(), shape=[None, 64])
    (finding,) = caught(check(lambda: seen.assign(tf.concat([seen, noise()], 0)) is None)).findings
    assert (finding.chain.line, finding.nbytes) == ("test_growth.STATE['seen']", 16384)
    assert "in place" in finding.hint
    check(lambda: seen.assign(tf.concat([seen[64:], noise()], 0)) is None)()


@own_runtime
def test_reassigning_a_variable_on_a_fragmented_heap_never_alarms():
    fragment_the_heap()
    variable, levels = tf.Variable(tf.zeros([300_000])), set()
    for _ in range(200):
        with assert_no_device_growth(devices="CPU:0"):
            variable.assign(variable + 1)
        levels.add(tf.config.experimental.get_memory_info("CPU:0")["current"])
    assert max(levels) - min(levels) > 1000, "the public figure did not move, so this heap proves nothing"


@own_runtime
def test_views_and_capsules_are_found_with_their_chains():
    older = [np.asarray(noise()), tf.experimental.dlpack.to_dlpack(noise())]
    STATE["older"] = older
    for make, sort in [
        (lambda: np.asarray(noise())[3], "NumPy view"),
        (lambda: memoryview(noise()), "NumPy view"),
        (lambda: {"row": (np.asarray(noise()).T[1:2],)}, "NumPy view"),
        (lambda: tf.experimental.dlpack.to_dlpack(noise()), "DLPack capsule"),
    ]:
        (finding,) = caught(check(lambda make=make: KEPT.append(make()))).findings
        assert (finding.holder, finding.objects, finding.nbytes) == ("test_growth.KEPT", ((sort, 1),), 16384)
        assert finding.chain.line.startswith(f"test_growth.KEPT[{len(KEPT) - 1}]")
    check(lambda: KEPT.append(noise().numpy()[3]))()
    check(lambda: KEPT.append(np.asarray(noise())[3].copy()))()
    check(lambda: tf.experimental.dlpack.from_dlpack(tf.experimental.dlpack.to_dlpack(noise())) is None)()


@own_runtime
def test_each_byte_is_counted_once_and_the_rest_is_shown():
    def leak_three_ways():
        tensor = noise()
        KEPT.append(tensor)
        STATE.setdefault("views", []).extend([np.asarray(tensor), *np.asarray(noise())[:2]])
        strand(floats=1000)

    report = caught(check(leak_three_ways))
    assert sorted(finding.nbytes for finding in report.findings) == [4000, 16384, 16384]
    assert report.devices[0].growth == 4000 + 2 * 16384


@own_runtime
def test_ignore_tolerance_and_fail_on():
    def leak():
        KEPT.append(noise())

    def leak_twice():
        leak()
        strand(floats=100)

    assert_no_device_growth(tolerance="16KiB")(leak)()
    caught(assert_no_device_growth(tolerance=16383)(leak))
    assert_no_device_growth(ignore="test_growth.KEPT*")(leak)()
    assert_no_device_growth(ignore="test_growth.KEPT*", tolerance=400)(leak_twice)()
    (rest,) = caught(assert_no_device_growth(ignore="test_growth.KEPT*")(leak_twice)).failures
    assert rest.nbytes == 400
    assert_no_device_growth(ignore=rest.fingerprint)(strand)()
    assert_no_device_growth(fail_on={"leak"})(strand)()


@own_runtime
def test_a_pass_takes_two_quiet_runs_and_no_full_collection():
    def clean():
        Cycle(noise())
        tf.multiply(noise(), next(scalars))

    def builds_once():
        STATE.setdefault("weights", noise())

    scalars, resident = itertools.count(0.5), tf.Variable(noise())
    gc.disable()
    before = full_collections()
    assert counted(check, clean) == 2
    assert counted(check, builds_once) == 3
    assert full_collections() == before
    STATE.clear()
    caught(assert_no_device_growth(warmup=0)(builds_once))
    del resident


@own_runtime
def test_what_the_test_returns_or_the_block_binds_is_not_growth():
    assert check(noise)().shape == (64, 64)
    assert check(lambda: tf.Variable(noise()))().shape == (64, 64)
    assert check(lambda: np.asarray(noise()))().shape == (64, 64)
    with assert_no_device_growth():
        tensor, variable, view = noise(), tf.Variable(noise(), shape=[None, 64]), np.asarray(noise())
    with pytest.raises(LeakError) as raised, assert_no_device_growth():
        tensor = [tensor, variable, view, noise()]
        strand(floats=10)
    assert [finding.nbytes for finding in raised.value.report.failures] == [40]


@own_runtime
def test_old_garbage_hides_no_leak():
    def make_old_garbage(floats):
        cycle = Cycle(tf.random.normal([floats]))
        gc.collect()
        del cycle

    make_old_garbage(100_000)
    assert caught(assert_no_device_growth(warmup=0)(strand)).findings[0].nbytes == 4096
    make_old_garbage(100_000)
    with pytest.raises(LeakError, match=r"4\.0 KiB"), assert_no_device_growth():
        strand()
    make_old_garbage(1024)  # the very size of the leak
    with pytest.raises(LeakError, match=r"4\.0 KiB"), assert_no_device_growth():
        strand()

    def replace_a_cycle():
        STATE["model"] = Cycle(noise())

    for _ in range(3):
        check(replace_a_cycle)()


@own_runtime
def test_a_drop_in_the_first_run_hides_no_leak():
    STATE["cache"] = tf.random.normal([100_000])
    assert caught(check(lambda: (STATE.clear(), strand()))).findings[0].nbytes == 4096
    STATE["cache"] = tf.random.normal([100_000])
    assert counted(check, STATE.clear) == 3

    STATE["cache"] = tf.random.normal([100_000])
    with pytest.raises(LeakError, match=r"4\.0 KiB"), assert_no_device_growth():
        STATE.clear()
        strand()
    STATE["last"], seen = noise(), tf.Variable(noise(), shape=[None, 64])
    with assert_no_device_growth():
        STATE["last"] = tf.random.normal([1000])
        seen.assign(tf.random.normal([9, 64]))


@own_runtime
def test_late_frees_and_asynchronous_ops_are_waited_for():
    def free_late():
        box = [noise()]
        threading.Timer(0.02, box.clear).start()

    assert_no_device_growth(warmup=0)(free_late)()
    tf.config.experimental.set_synchronous_execution(False)
    big = tf.random.normal([300, 300])
    with assert_no_device_growth():
        for _ in range(20):
            tf.matmul(big, big)
    with pytest.raises(LeakError), assert_no_device_growth():
        tf.matmul(big, big)
        strand()


@own_runtime
def test_a_thread_that_keeps_allocating_is_not_blamed_on_the_test():
    def fill():
        while not stop.is_set():
            KEPT.append(tf.random.normal([2]))
            time.sleep(0.0005)

    noise()
    stop = threading.Event()
    threading.Thread(target=fill).start()
    try:
        with pytest.warns(NotMeasuredWarning, match="Another thread"), assert_no_device_growth():
            count = len(KEPT)
            while len(KEPT) < count + 3:
                time.sleep(0.001)
    finally:
        stop.set()


@own_runtime
def test_a_library_holder_accounts_for_its_bytes_only():
    def untaken_gradient():
        x = noise()
        with tf.GradientTape() as tape:
            tape.watch(x)
            tf.py_function(lambda y: y * 2, [x], tf.float32)

    with pytest.warns(LibraryLeakWarning, match="tape_cache"):
        check(untaken_gradient)()
    report = caught(check(lambda: (untaken_gradient(), strand())))
    assert [finding.nbytes for finding in report.failures] == [4096]


@own_runtime
def test_first_use_state_passes_where_there_can_be_no_warm_up():
    noise()
    with assert_no_device_growth():
        tf.random.get_global_generator().normal([8])


@own_runtime
def test_graph_mode_is_measured_without_starting_the_eager_runtime():
    tf.compat.v1.disable_eager_execution()

    def run(keep):
        session = tf.compat.v1.Session()
        session.run(tf.compat.v1.get_variable(f"w{len(KEPT)}", [64, 64]).initializer)
        KEPT.append(session if keep else session.close())

    check(run)(keep=False)
    assert caught(lambda: check(run)(keep=True)).devices[0].growth >= 16384
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
def test_asking_for_the_cpu_switches_its_statistics_on():
    assert caught(assert_no_device_growth(strand)).devices[0].device == "CPU:0"


@own_runtime(TF_CPU_ALLOCATOR_USE_BFC=None)
def test_too_late_for_cpu_statistics_warns_with_the_fix():
    noise()
    with pytest.warns(NotMeasuredWarning, match="first op before.*TF_CPU_ALLOCATOR_USE_BFC=true"):
        assert counted(assert_no_device_growth, strand) == 1
    assert caught(assert_no_device_growth(fail_on={"growth", "unmeasured"})(strand)).unmeasured


@own_runtime(TF_CPU_ALLOCATOR_USE_BFC="false")
def test_statistics_that_the_user_switched_off_stay_off():
    with pytest.warns(NotMeasuredWarning, match="is 'false'"):
        assert_no_device_growth(strand)()


@own_runtime(CUDA_VISIBLE_DEVICES="")
def test_with_no_gpu_the_test_runs_and_warns():
    for body in (lambda: None, strand):  # before the runtime has started, and after
        with pytest.warns(NotMeasuredWarning, match="sees no GPU.*assert_no_device_growth"):
            assert counted(leakcheck.assert_no_gpu_growth, body) == 1
    with pytest.raises(LeakError, match="sees no GPU"), leakcheck.assert_no_gpu_growth(fail_on="unmeasured"):
        pass


@own_runtime
def test_a_first_trace_accounts_for_its_constants_only():
    def first_call(body):
        STATE["step"] = tf.function(body)
        gc.collect()
        with assert_no_device_growth():
            STATE["step"](noise())

    def square(x):
        return x * x + tf.ones([64]) * tf.random.normal([512, 1, 64])

    noise()
    STATE["step"] = tf.function(square)
    with pytest.raises(LeakError, match=r"At most .* held by test_growth\.STATE"), assert_no_device_growth():
        STATE["step"](noise())
        strand(floats=16_000)
    first_call(lambda x: x * 2)

    weights = np.random.default_rng(0).random([1000, 64], np.float32)
    older = tf.function(lambda x: x[0] * weights)
    older(noise())
    for body in (
        lambda x: x[0] * weights,
        lambda x: older(x),
        lambda x: x[0] * tf.sin(tf.range(5000.0))[:, None] + tf.ones([5000, 64]),
    ):
        STATE.clear()
        gc.collect()
        with pytest.warns(NotMeasuredWarning, match=r"held by test_growth\.STATE"):
            first_call(body)


@own_runtime
def test_a_graph_that_a_library_holds_hides_no_leak():
    def trace_swish():
        tf.function(lambda x: tf.nn.silu(x) + tf.range(64.0) * tf.ones([64, 64]))(noise())

    with pytest.warns(LibraryLeakWarning, match="gradient_registry"):
        check(trace_swish)()
    report = caught(check(lambda: (trace_swish(), strand(floats=1 << 20))))
    assert [finding.holder for finding in report.failures] == ["<allocator of CPU:0>"]


@own_runtime
def test_the_first_fit_of_an_older_model_hides_no_leak():
    import keras

    layers = (
        keras.Input((32, 32, 3)),
        keras.layers.Conv2D(32, 3),
        keras.layers.Flatten(),
        keras.layers.Dense(1),
    )
    STATE["model"] = keras.Sequential(list(layers))
    STATE["model"].compile("adam", "mse")
    with pytest.raises(LeakError, match="At most"), assert_no_device_growth():
        STATE["model"].fit(np.ones((32, 32, 32, 3), "f"), np.ones((32, 1), "f"), verbose=0)
        strand(floats=1 << 20)


@own_runtime
def test_a_leak_that_misses_some_runs_is_not_cleared_by_one():
    runs = itertools.count()
    assert caught(check(lambda: next(runs) % 3 and strand())).findings[0].nbytes == 4096


@own_runtime
def test_a_quiet_test_that_cannot_be_repeated_is_not_measured():
    once = iter([1])
    with pytest.warns(NotMeasuredWarning, match="to confirm that raised StopIteration"):
        check(lambda: noise() is None or (next(once) and None))()
    with pytest.raises(StopIteration):
        check(lambda: next(once))()


@both_readers
@own_runtime
def test_a_view_is_not_hidden_by_a_mock_that_keeps_its_tensor(reader):
    def test(keeps):
        EMIT(value := tf.fill([256, 256], 1.5))
        KEPT.extend([np.asarray(value)[0]] * keeps)

    with mock.patch.object(sys.modules[__name__], "EMIT"):
        assert_no_device_growth(test)(False)
        with pytest.raises(LeakError, match="KEPT"):
            assert_no_device_growth(test)(True)


@both_readers
@own_runtime
def test_the_first_run_of_an_older_trace_is_no_leak_and_hides_none(reader):
    x = noise()
    functions = [tf.function(lambda x, n=n: tf.reduce_sum(x * (n + 2.5) + 7)) for n in range(3)]
    first, second, third = (function.get_concrete_function(x) for function in functions)
    first(x)
    strand(floats=1)

    with (
        pytest.warns(NotMeasuredWarning, match="a tf.function that ran for the first time"),
        assert_no_device_growth(),
    ):
        second(x)
    with assert_no_device_growth():
        second(x)
    with pytest.raises(LeakError, match="<allocator of CPU:0>"), assert_no_device_growth():
        second(x)
        strand(floats=1)
    with pytest.raises(LeakError, match=r"At most .* for the first time"), assert_no_device_growth():
        third(x)
        strand(floats=16_000)

    tf.random.set_seed(1)  # it empties the kernel cache
    assert counted(assert_no_device_growth(warmup=0), lambda: float(second(x))) > 1
